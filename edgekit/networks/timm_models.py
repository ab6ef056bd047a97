"""Models from timm."""

import difflib
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from edgekit.errors import InputError, first_line, some_of
from edgekit.info import ModelInfo, Preprocessing, Resize
from edgekit.networks.limits import check_weight_bytes
from edgekit.networks.saved_weights import SavedWeights, build_for_weights
from edgekit.networks.source import Source, SourceOptions
from edgekit.networks.zoo import downloading, imagenet_classes, import_library

RESIZE_RULES: dict[str, Resize] = {"center": "crop", "squash": "stretch", "border": "letterbox"}


def _config(name: str) -> dict[str, Any]:
    timm = import_library("timm")
    architecture = name.split(".")[0]
    if not timm.is_model(architecture):
        alike = difflib.get_close_matches(architecture, timm.list_models())
        way_out = f"Did you mean {some_of(alike)}?" if alike else "timm.list_models() names them."
        raise InputError(f"timm has no model {architecture!r}. {way_out}")
    try:
        config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        tagged = timm.list_pretrained(f"{architecture}.*")
        raise InputError(f"timm has no weights {name!r}. It has: {some_of(tagged)}.") from error
    return dict(config.to_dict())


def _create(name: str, shape: tuple[int, ...], pretrained: bool, **arguments: Any) -> nn.Module:
    config, timm = _config(name), import_library("timm")
    if config["fixed_input_size"] and shape[1:] != tuple(config["input_size"][1:]):
        arguments["img_size"] = shape[1] if shape[1] == shape[2] else shape[1:]
    arguments["in_chans"] = shape[0]
    try:
        # Sizing the model without its weights spares the download of one that is too large.
        with suppress(NotImplementedError, RuntimeError), torch.device("meta"):
            outline = timm.create_model(name, **arguments)
            check_weight_bytes(sum(p.nbytes for p in outline.parameters()), f"timm:{name}")
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"timm cannot build {name} with {arguments}: {first_line(error)}. Build the model "
            "in a file of your own, and give file.py:factory as the source."
        ) from error
    with downloading(f"timm:{name}"):
        return timm.create_model(name, pretrained=pretrained, **arguments)


def build(name: str, classes: int, size: int) -> nn.Module:
    return _create(name, (3, size, size), False, num_classes=classes)


def preprocessing(name: str, trained_with: dict[str, Any] | None = None) -> Preprocessing:
    """The model's own, except for what the options of timm's training script changed."""
    changed = {key: value for key, value in (trained_with or {}).items() if value}
    config = _config(name) | changed
    channels, height, width = config["input_size"]
    if "input_size" not in changed:
        channels = changed.get("in_chans", channels)
        height, width = changed.get("img_size", height), changed.get("img_size", width)
    return Preprocessing(
        channels,
        height,
        width,
        tuple(config["mean"]),
        tuple(config["std"]),
        RESIZE_RULES[config["crop_mode"]],
        min(1.0, config["crop_pct"]),
        "bicubic" if config["interpolation"] == "bicubic" else "bilinear",
    )


def load(name: str, options: SourceOptions, saved: SavedWeights | None) -> Source:
    architecture = name.split(".")[0]
    trained_with = saved.arguments if saved else {}
    if str(trained_with.get("model")).split(".")[0] == architecture:
        # The tag that training started from decides the preprocessing.
        name = trained_with["model"]
    else:
        trained_with = {}
    rule = preprocessing(name, trained_with)
    shape = (options.input_shapes or [(rule.channels, rule.height, rule.width)])[0]
    if len(shape) != 3:
        raise InputError("timm's models take one image. Give --input-shape as C,H,W.")
    labels: tuple[str, ...] = ()
    synsets: tuple[str, ...] = ()
    if saved:
        extra = {"global_pool": trained_with.get("gp"), **(trained_with.get("model_kwargs") or {})}
        model, classes = build_for_weights(
            lambda classes: _create(name, shape, False, num_classes=classes, **extra),
            _config(name)["num_classes"] or 1000,
            saved,
        )
    else:
        model, classes = _create(name, shape, True), _config(name)["num_classes"]
        if subset := import_library("timm").data.infer_imagenet_subset({"num_classes": classes}):
            labels, synsets = imagenet_classes(subset)
    info = ModelInfo(architecture, "classify" if classes else "raw", rule, labels, synsets)
    origin = saved.origin if saved else f"pretrained ({_config(name).get('hf_hub_id', name)})"
    return Source(model, info, ((1, *shape),), origin)
