"""Batches, loss and score for training a classifier."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import recall_score
from torch import Tensor, nn

from edgekit.data.image_cache import ImageCache
from edgekit.data.preprocessing import normalise
from edgekit.info import Preprocessing
from edgekit.training.augment import jitter_colour, random_view
from edgekit.training.distillation import Distiller
from edgekit.training.loop import Batch, Objective
from edgekit.training.recipe import Recipe

VALIDATION_BATCH = 8


class ClassificationBatches:
    def __init__(
        self, cache: ImageCache, labels: dict[int, int], side: int, recipe: Recipe
    ) -> None:
        """`labels` maps the cache index of each training image to its class."""
        self._cache, self._side, self._recipe = cache, side, recipe
        self._indices, self._labels = np.array(list(labels)), np.array(list(labels.values()))
        weights = np.bincount(self._labels)[self._labels] ** -float(recipe.class_balance)
        self._chances = weights / weights.sum()
        self.steps_per_epoch = math.ceil(len(labels) / recipe.batch_size)

    def batch(self, step: int, rng: np.random.Generator) -> Batch:
        recipe = self._recipe
        side = recipe.side_at(step / (recipe.epochs * self.steps_per_epoch), self._side)
        # Smaller inputs get tighter crops, which keeps textures near their final scale.
        share = side / self._side
        areas = (0.45 * share, share**0.3) if recipe.strong_augmentation else (0.765, 0.765)
        chosen = rng.choice(len(self._indices), recipe.batch_size, p=self._chances)
        views = [random_view(self._cache[i], side, areas, rng) for i in self._indices[chosen]]
        if recipe.strong_augmentation:
            views = [jitter_colour(view, rng) for view in views]
        return torch.from_numpy(np.stack(views)), torch.from_numpy(self._labels[chosen])


class ClassificationObjective(Objective):
    score_name = "balanced accuracy"
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: nn.Module,
        rule: Preprocessing,
        recipe: Recipe,
        validation: ImageCache,
        validation_labels: Sequence[int],
    ) -> None:
        super().__init__()
        self.model = model
        self._rule, self._recipe = rule, recipe
        self._validation, self._validation_labels = validation, validation_labels
        self.register_buffer("mean", torch.tensor(rule.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(rule.std).view(-1, 1, 1))
        self.distiller = None
        if recipe.teacher:
            with torch.no_grad():
                features, logits = self._outputs(torch.zeros(2, 3, rule.height, rule.width), False)
            self.distiller = Distiller(recipe.teacher, features.shape[1], logits.shape[1])

    def _outputs(self, images: Tensor, training: bool = True) -> tuple[Tensor, Tensor]:
        model: Any = self.model if training else self.model.eval()
        inputs = (images - self.mean) / self.std
        if not self._recipe.teacher:
            return inputs, model(inputs)
        features = model.forward_features(inputs)
        return features, model.forward_head(features)

    def forward(self, *batch: Tensor) -> Tensor:
        pixels, labels = batch
        images = pixels.permute(0, 3, 1, 2) / 255
        features, logits = self._outputs(images)
        loss = F.cross_entropy(logits.float(), labels, label_smoothing=self._recipe.label_smoothing)
        if self.distiller:
            loss = 0.5 * loss + self.distiller(images, features, logits, labels)
        return loss

    def validation_answers(self, device: torch.device) -> tuple[Sequence[int], list[int]]:
        """The true class of each validation image, and the model's."""
        count = len(self._validation_labels)
        predicted: list[int] = []
        for start in range(0, count, VALIDATION_BATCH):
            indices = range(start, min(count, start + VALIDATION_BATCH))
            inputs = normalise(np.stack([self._validation[i] for i in indices]), self._rule)
            predicted += self.model(torch.from_numpy(inputs).to(device)).argmax(1).tolist()
        return self._validation_labels, predicted

    def validate(self, device: torch.device) -> float:
        truth, predicted = self.validation_answers(device)
        return 100 * float(recall_score(truth, predicted, labels=sorted({*truth}), average="macro"))
