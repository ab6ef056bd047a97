"""Classifiers and segmentation models from torchvision."""

import difflib
from importlib.util import find_spec
from typing import Any

from torch import nn

from edgekit.errors import InputError, some_of
from edgekit.info import ModelInfo, Preprocessing, Task
from edgekit.networks.limits import check_weight_bytes
from edgekit.networks.saved_weights import SavedWeights, build_for_weights
from edgekit.networks.source import Source, SourceOptions
from edgekit.networks.zoo import downloading, imagenet_classes, import_library

IMAGENET_CLASSES = 1000
# Their `transform_input` argument changes the result and leaves no trace in the weights.
NOT_DEFINED_BY_WEIGHTS = ("googlenet", "inception_v3")


def _entry(name: str) -> tuple[str, Task, Any]:
    """The architecture, task and weights entry of "resnet50" or "resnet50.IMAGENET1K_V1"."""
    models = import_library("torchvision").models
    architecture, _, tag = name.lower().partition(".")
    classifiers, segmenters = models.list_models(models), models.list_models(models.segmentation)
    if architecture not in classifiers + segmenters:
        alike = difflib.get_close_matches(architecture, classifiers + segmenters)
        raise InputError(
            f"torchvision has no classifier or segmentation model {architecture!r}. "
            + (f"Did you mean {some_of(alike)}?" if alike else "Check the name.")
        )
    entries = models.get_model_weights(architecture).__members__
    if (entry := entries.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"{architecture} has no weights {tag!r}. It has: {', '.join(entries)}.")
    check_weight_bytes(4 * entry.meta["num_params"], f"torchvision:{name}")
    return architecture, "segment" if architecture in segmenters else "classify", entry


def _create(architecture: str, classes: int, **arguments: Any) -> nn.Module:
    if architecture in NOT_DEFINED_BY_WEIGHTS:
        raise InputError(
            f"Weights alone do not say how {architecture} was built. Build it in a file of your "
            "own, and give file.py:factory as the source."
        )
    models = import_library("torchvision").models
    return models.get_model(architecture, weights=None, num_classes=classes, **arguments)


def build(name: str, classes: int, size: int) -> nn.Module:
    architecture, task, _ = _entry(name)
    if task != "classify":
        raise InputError(f"{architecture} is a segmentation model, which edgekit cannot train.")
    sized = {"image_size": size} if architecture.startswith("vit_") else {}
    return _create(architecture, classes, **sized)


def preprocessing(name: str) -> Preprocessing:
    _, task, entry = _entry(name)
    steps = entry.transforms()
    scaled = steps.resize_size[0]
    side = steps.crop_size[0] if task == "classify" else scaled
    return Preprocessing(
        3,
        side,
        side,
        tuple(steps.mean),
        tuple(steps.std),
        "crop" if task == "classify" else "stretch",
        # The half pixel keeps side / fraction from rounding down to one less than `scaled`.
        min(1.0, side / (scaled + 0.5)) if scaled > side else 1.0,
        steps.interpolation.value,
    )


def load(name: str, options: SourceOptions, saved: SavedWeights | None) -> Source:
    architecture, task, entry = _entry(name)
    rule, categories = preprocessing(name), tuple(entry.meta["categories"])
    shapes = ((1, rule.channels, rule.height, rule.width),)
    if saved:
        extra: dict[str, Any] = {}
        if task == "segment":
            auxiliary = any("aux_classifier." in key for key in saved.tensors)
            extra = {"weights_backbone": None, "aux_loss": auxiliary}
        model, _ = build_for_weights(
            lambda classes: _create(architecture, classes, **extra), len(categories), saved
        )
        return Source(model, ModelInfo(architecture, task, rule), shapes, saved.origin)
    models = import_library("torchvision").models
    with downloading(f"torchvision:{name}"):
        model = models.get_model(architecture, weights=entry, progress=False)
    # torchvision has no list of the synsets.
    has_synsets = len(categories) == IMAGENET_CLASSES and find_spec("timm")
    synsets = imagenet_classes("imagenet-1k")[1] if has_synsets else ()
    info = ModelInfo(architecture, task, rule, categories, synsets)
    return Source(model, info, shapes, f"pretrained ({entry.name})")
