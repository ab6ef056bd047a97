"""What `train` was asked for, and what a task prepares from it for the loop."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from edgekit.data.fingerprints import extend
from edgekit.data.labelled import Sample
from edgekit.info import ModelInfo
from edgekit.networks.architectures import build_network
from edgekit.training.loop import Batches, Objective
from edgekit.training.recipe import Recipe, RecipeName

NEW_HEAD_SPREAD = 0.01


@dataclass(frozen=True)
class Job:
    # The task, the preprocessing and the architecture; when fine-tuning, also the labels, terms
    # and seen images of `start`.
    base: ModelInfo
    # The trained model to go on from. None trains from scratch.
    start: nn.Module | None
    data: Path
    images: Path | None
    recipe_name: RecipeName
    # The fields of Recipe that the user set. The seed is always among them.
    overrides: dict[str, Any]
    # A folder that lasts as long as the run.
    workspace: Path

    def recipe(self, defaults: Recipe) -> Recipe:
        return replace(defaults, **self.overrides)

    def network(self, labels: Sequence[str]) -> nn.Module:
        """The seeded model for these classes, with all of `start` that still applies."""
        torch.manual_seed(self.overrides["seed"])
        model = build_network(**self._architecture(len(labels)))
        if self.start is not None:
            own = model.state_dict()
            kept = {k: v for k, v in self.start.state_dict().items() if k in own}
            if tuple(labels) != self.base.labels:
                # The head is whatever changes shape with the number of classes.
                other = build_network(**self._architecture(len(labels) + 1)).state_dict()
                kept = {k: v for k, v in kept.items() if other[k].shape == own[k].shape}
            for key in model.load_state_dict(kept, strict=False).missing_keys:
                # Some heads start so large for a few classes that their errors wreck the body.
                if own[key].ndim > 1 and (spread := own[key].std()) > NEW_HEAD_SPREAD:
                    own[key] *= NEW_HEAD_SPREAD / spread
        return model

    def info(
        self, labels: Sequence[str], recipe: Recipe, train: Sequence[str], val: Sequence[str]
    ) -> ModelInfo:
        """The checkpoint's record. `train` and `val` are the images' fingerprints."""
        return replace(
            self.base,
            labels=tuple(labels),
            label_aliases=(),
            seen=extend(self.base.seen, train, val),
            details={"architecture": self._architecture(len(labels)), "recipe": asdict(recipe)},
        )

    def _architecture(self, classes: int) -> dict[str, Any]:
        return {**self.base.details["architecture"], "classes": classes}


@dataclass(frozen=True)
class Plan:
    objective: Objective
    batches: Batches
    recipe: Recipe
    info: ModelInfo
    # Every image with its split, and its class where it has just one.
    samples: list[Sample]
    # Whatever JSON can hold that changes when the training or validation data does.
    data_identity: Any
