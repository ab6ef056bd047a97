"""Models that edgekit can rebuild from a name: the built-in ones, timm's and torchvision's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from edgekit.errors import InputError
from edgekit.info import ModelInfo, Preprocessing
from edgekit.networks import timm_models, torchvision_models
from edgekit.networks.checkpoint import load_checkpoint
from edgekit.networks.checkpoint_header import read_header
from edgekit.networks.registry import BUILT_IN, BuiltIn
from edgekit.networks.saved_weights import (
    SavedWeights,
    apply_weights,
    build_for_weights,
    read_weights,
)
from edgekit.networks.source import Source, SourceOptions

LIBRARIES = {"timm": timm_models, "torchvision": torchvision_models}
# Any count will do: the weights correct it.
TRIAL_CLASSES = 2


def is_model_name(source: str) -> bool:
    library, colon, _ = source.partition(":")
    return library.lower() in (LIBRARIES if colon else BUILT_IN)


def _parts(model: str) -> tuple[str, str]:
    family, _, name = model.partition(":")
    return family.lower(), name


def architecture_name(model: str) -> str:
    """A model's name without the tag of its pretrained weights."""
    return model.split(".")[0].lower()


def build_network(model: str, **arguments: Any) -> nn.Module:
    """An untrained model, from what a checkpoint holds as its architecture."""
    family, name = _parts(model)
    if family in BUILT_IN:
        return BUILT_IN[family].build(**arguments)
    if family not in LIBRARIES:
        raise InputError(f"This edgekit has no model {model!r}. Upgrade edgekit.")
    if unknown := sorted(arguments.keys() - {"classes", "size"}):
        raise InputError(f"{model} has no option {unknown[0]!r}. Leave it out.")
    return LIBRARIES[family].build(name, **arguments)


def usual_preprocessing(model: str) -> Preprocessing:
    family, name = _parts(model)
    if family in LIBRARIES:
        return LIBRARIES[family].preprocessing(name)
    return Preprocessing(3, BUILT_IN[family].size, BUILT_IN[family].size, (0.0,) * 3, (1.0,) * 3)


def load_named(model: str, options: SourceOptions) -> Source:
    family, name = _parts(model)
    weights = Path(options.weights) if options.weights else None
    if weights and read_header(weights):
        source = load_trained(weights, options)
        trained = source.info.details["architecture"]["model"]
        if architecture_name(trained) != architecture_name(model):
            raise InputError(f"{weights} holds {trained}, not {model}. Give it as the source.")
        return source
    saved = read_weights(weights) if weights else None
    if family in LIBRARIES:
        return LIBRARIES[family].load(name, options, saved)
    return _load_built_in(BUILT_IN[family], options, saved)


def _load_built_in(entry: BuiltIn, options: SourceOptions, saved: SavedWeights | None) -> Source:
    if saved is None:
        source = load_trained(entry.weights, options)
        calibration = entry.calibration if entry.calibration.is_dir() else None
        return replace(source, weights_origin="shipped weights", calibration=calibration)
    size = _square_side(entry.name, options) or entry.size
    model, classes = build_for_weights(
        lambda classes: entry.build(classes=classes, size=size), TRIAL_CLASSES, saved
    )
    info = ModelInfo(
        entry.name,
        entry.task,
        usual_preprocessing(entry.name),
        tuple(map(str, range(classes))),
        details={"architecture": {"model": entry.name, "classes": classes, "size": size}},
    )
    return Source(model, info, ((1, 3, size, size),), saved.origin)


def load_trained(path: Path, options: SourceOptions) -> Source:
    """A checkpoint from `train`."""
    weights, info = load_checkpoint(path)
    architecture, rule = dict(info.details["architecture"]), info.preprocessing
    assert rule is not None
    if architecture["model"] in BUILT_IN and (side := _square_side(info.name, options)):
        architecture["size"] = side
    model = build_network(**architecture)
    apply_weights(model, SavedWeights(weights, path.name))
    info = replace(info, details=info.details | {"architecture": architecture})
    return Source(model, info, ((1, rule.channels, rule.height, rule.width),), path.name, [path])


def _square_side(name: str, options: SourceOptions) -> int | None:
    if not options.input_shapes:
        return None
    side = options.input_shapes[0][-1]
    if options.input_shapes != ((3, side, side),):
        raise InputError(f"{name} takes one square RGB image. Use --input-shape 3,{side},{side}.")
    return side
