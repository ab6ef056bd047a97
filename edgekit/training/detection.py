"""Batches, loss and score for training a detector."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.data.annotations.records import AnnotatedImage
from edgekit.data.average_precision import average_precision
from edgekit.data.detections import Limits, detect
from edgekit.data.image_cache import ImageCache
from edgekit.data.preprocessing import LETTERBOX_GREY
from edgekit.info import Preprocessing
from edgekit.networks.fmcsnet import NECK_WIDTH, STRIDES, FMCSNet, make_anchors
from edgekit.training.augment import jitter_colour
from edgekit.training.box_augment import Tile, mosaic_regions
from edgekit.training.detection_loss import detection_loss
from edgekit.training.loop import Batch, Objective
from edgekit.training.recipe import Recipe
from edgekit.training.teacher_maps import MAP_WIDTH, TeacherMaps

ZOOMS = (0.8, 1.45)
MOSAIC_ZOOMS = (0.55, 1.1)
MOSAIC_CHANCE = 0.25
# The run's last part sees single photos only, as the finished model will.
MOSAIC_UNTIL = 0.78
TEACHER_STRIDE = STRIDES[1]
TEACHER_WEIGHT = 1.0
PROJECTION_WIDTH = 256
VALIDATION_BATCH = 8


class DetectionBatches:
    def __init__(
        self,
        cache: ImageCache,
        images: dict[int, AnnotatedImage],
        labels: Sequence[str],
        side: int,
        recipe: Recipe,
        teacher: TeacherMaps | None = None,
    ) -> None:
        """`images` maps the cache index of each training image to its annotation."""
        self._cache, self._side, self._recipe, self._teacher = cache, side, recipe, teacher
        self._indices = list(images)
        numbers = {label: number for number, label in enumerate(labels)}
        self._objects = [
            np.array([(numbers[b.label], *b.edges) for b in image.targets], "f").reshape(-1, 5)
            for image in images.values()
        ]
        # A photo is drawn by the number of photos that show its rarest class.
        shown = [np.unique(objects[:, 0].astype(int)) for objects in self._objects]
        counts = np.bincount(np.concatenate(shown), minlength=len(labels))
        rarest = np.array([counts[classes].min(initial=counts.max()) for classes in shown])
        weights = rarest ** -float(recipe.class_balance)
        self._chances = weights / weights.sum()
        self.steps_per_epoch = math.ceil(len(images) / recipe.batch_size)

    def batch(self, step: int, rng: np.random.Generator) -> Batch:
        """Pixels; rows of (image, class, normalised edges); with a teacher, its maps."""
        size, progress = self._recipe.batch_size, step / self._recipe.epochs / self.steps_per_epoch
        side = STRIDES[-1] * round(self._recipe.side_at(progress, self._side) / STRIDES[-1])
        scenes = np.full((size, side, side, 3), LETTERBOX_GREY, np.uint8)
        cells = side // TEACHER_STRIDE
        maps = torch.zeros(size if self._teacher else 0, cells, cells, MAP_WIDTH)
        tiles = [(n, tile) for n in range(size) for tile in self._tiles(side, progress, rng)]
        chosen = rng.choice(len(self._indices), len(tiles), p=self._chances)
        rows = []
        for (number, tile), choice in zip(tiles, chosen, strict=True):
            tile.paint(self._cache[self._indices[choice]], scenes[number])
            rows.append(np.insert(tile.place(self._objects[choice]), 0, number, axis=1))
            if self._teacher:
                tile.paint_map(self._teacher[choice], maps[number], TEACHER_STRIDE)
        if self._recipe.strong_augmentation:
            scenes = np.stack([jitter_colour(scene, rng) for scene in scenes])
        objects = torch.from_numpy(np.concatenate(rows))
        objects[:, 2:] /= side
        return torch.from_numpy(scenes), objects, maps

    def _tiles(self, side: int, progress: float, rng: np.random.Generator) -> list[Tile]:
        whole = (0, 0, side, side)
        if not self._recipe.strong_augmentation:
            return [Tile.random(whole, side, (1, 1), rng)]
        if progress < MOSAIC_UNTIL and rng.random() < MOSAIC_CHANCE:
            return [Tile.random(r, side, MOSAIC_ZOOMS, rng) for r in mosaic_regions(side, rng)]
        return [Tile.random(whole, side, ZOOMS, rng)]


class DetectionObjective(Objective):
    score_name = "AP50"
    model: FMCSNet

    def __init__(
        self,
        model: FMCSNet,
        labels: Sequence[str],
        rule: Preprocessing,
        recipe: Recipe,
        cache: ImageCache,
        validation: dict[int, AnnotatedImage],
    ) -> None:
        super().__init__()
        self.model, self._rule = model, rule
        self._labels, self._cache, self._validation = labels, cache, validation
        # The neck's two coarser maps each learn to foretell the teacher's.
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Linear(NECK_WIDTH, PROJECTION_WIDTH),
                nn.ReLU(),
                nn.Linear(PROJECTION_WIDTH, MAP_WIDTH),
            )
            for _ in (STRIDES[1:] if recipe.teacher else ())
        )

    def forward(self, *batch: Tensor) -> Tensor:
        pixels, objects, teacher_maps = batch
        maps = self.model.neck(*self.model.backbone(pixels.permute(0, 3, 1, 2) / 255))
        encodings, logits = self.model.head(maps)
        anchors = make_anchors(*pixels.shape[1:3]).to(pixels.device)
        loss = detection_loss(encodings.float(), logits.float(), anchors, objects)
        for level, projection in enumerate(self.projections):
            target = F.avg_pool2d(teacher_maps.permute(0, 3, 1, 2), 2**level).permute(0, 2, 3, 1)
            guess = projection(maps[1 + level].permute(0, 2, 3, 1)).float()
            likeness = (guess * F.normalize(target, dim=-1)).sum(-1) / (guess.norm(dim=-1) + 1e-6)
            loss = loss + TEACHER_WEIGHT * (1 - likeness.mean())
        return loss

    def validate(self, device: torch.device) -> float:
        indices, found = list(self._validation), []
        anchors = self.model.anchors.cpu().numpy()
        for start in range(0, len(indices), VALIDATION_BATCH):
            batch = np.stack([self._cache[i] for i in indices[start : start + VALIDATION_BATCH]])
            outputs = self.model(torch.from_numpy(batch).to(device).permute(0, 3, 1, 2) / 255)
            for encodings, scores in zip(*(out.cpu().numpy() for out in outputs), strict=True):
                found.append(detect(encodings, scores, anchors, Limits()))
        images = list(self._validation.values())
        return average_precision(images, found, self._labels, self._rule)[0]["ap50"] or 0.0
