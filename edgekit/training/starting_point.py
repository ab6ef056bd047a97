"""The architecture that a run trains, and the weights that it starts from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from edgekit.errors import InputError
from edgekit.files import StrPath
from edgekit.info import ModelInfo, Preprocessing
from edgekit.networks.architectures import (
    architecture_name,
    is_model_name,
    load_named,
    load_trained,
    usual_preprocessing,
)
from edgekit.networks.checkpoint import hash_weights
from edgekit.networks.checkpoint_header import checkpoint_in
from edgekit.networks.registry import BUILT_IN
from edgekit.networks.source import SourceOptions
from edgekit.progress import note

SMALLEST_SIZE = 32


def starting_point(
    model: str, weights: StrPath | None, size: int | None, options: dict[str, Any], scratch: bool
) -> tuple[ModelInfo, nn.Module | None]:
    """A Job's `base` and `start`. `model` is a model's name or a checkpoint."""
    if reserved := options.keys() & {"model", "classes", "size"}:
        raise InputError(
            f"--set cannot change {min(reserved)}. Use --size; the data sets the classes."
        )
    if size is not None and size < SMALLEST_SIZE:
        raise InputError(f"--size must be at least {SMALLEST_SIZE}; got {size}.")
    stated = SourceOptions(weights, ((3, size, size),) if size else ())
    if not is_model_name(model):
        checkpoint = checkpoint_in(Path(model))
        if checkpoint.suffix != ".safetensors" or not checkpoint.is_file():
            raise InputError(
                f"Cannot train {model}. Give {', '.join(BUILT_IN)}, timm:NAME, torchvision:NAME "
                "or a checkpoint from train."
            )
        if scratch or options or weights:
            raise InputError(
                f"{model} fixes the architecture and the weights. To use --scratch, --set, "
                "--weights or --recipe paper, give the model's name instead."
            )
        source = load_trained(checkpoint, stated)
    elif scratch or options:
        if weights:
            raise InputError(
                "--weights cannot go with --scratch, --set or --recipe paper. Drop one."
            )
        if not scratch:
            note("--set changes the architecture, so training starts from scratch.")
        name = architecture_name(model)
        task = BUILT_IN[name].task if name in BUILT_IN else "classify"
        blank = ModelInfo(name.split(":")[-1], task, usual_preprocessing(model))
        return _for_training(blank, {"model": name, **options}, size), None
    else:
        source = load_named(model, stated)
    assert isinstance(source.model, nn.Module)
    info = replace(source.info, weights_hash=hash_weights(source.model.state_dict()))
    architecture = info.details.get("architecture") or {"model": architecture_name(model)}
    task = "detect" if info.task == "detect" else "classify"
    return _for_training(replace(info, task=task), architecture, size), source.model


def _for_training(info: ModelInfo, architecture: dict[str, Any], size: int | None) -> ModelInfo:
    rule = info.preprocessing
    assert rule is not None
    if rule.channels != 3:
        raise InputError(f"{info.name} does not take RGB photos, so edgekit cannot train it.")
    side = size or rule.height
    # What is trained here takes the whole frame, stretched, as MediaPipe gives it.
    rule = Preprocessing(3, side, side, rule.mean, rule.std)
    return replace(
        info, preprocessing=rule, details={"architecture": architecture | {"size": side}}
    )
