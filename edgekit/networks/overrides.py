"""Laying what the user states over what a model says about its input and its classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgekit.data.label_files import read_labels
from edgekit.errors import InputError
from edgekit.info import ModelInfo, Preprocessing
from edgekit.networks.source import SourceOptions

NORMALISATION_ADVICE = (
    "does not state its normalisation, so give both --mean and --std. "
    "If it takes pixels scaled to 0..1, use --mean 0 --std 1."
)


def shown(shapes: Sequence[Sequence[int]]) -> str:
    """Input shapes as --input-shape takes them."""
    return " and ".join(",".join(map(str, shape[1:])) for shape in shapes)


def settle_preprocessing(
    own: Preprocessing | None, shapes: Sequence[Sequence[int]], options: SourceOptions
) -> Preprocessing | None:
    """None if nobody states the normalisation. `shapes` are NCHW."""
    mean = options.mean or (own.mean if own else None)
    std = options.std or (own.std if own else None)
    if not mean or not std:
        if mean or std or options.resize:
            raise InputError(f"The model {NORMALISATION_ADVICE}")
        return None
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
        raise InputError(
            "Only a model with one input of 1,H,W or 3,H,W can take photos; this one takes "
            f"{shown(shapes)}. Correct --input-shape, or leave out --mean and --std."
        )
    _, channels, height, width = shapes[0]
    if not {len(mean), len(std)} <= {1, channels}:
        raise InputError(
            f"Give --mean and --std one value, or one for each of {channels} channels."
        )
    mean, std = mean * (channels // len(mean)), std * (channels // len(std))
    if own and options.resize in (None, own.resize):
        return replace(own, channels=channels, height=height, width=width, mean=mean, std=std)
    return Preprocessing(channels, height, width, mean, std, options.resize or "stretch")


def settle_labels(info: ModelInfo, classes: int, options: SourceOptions) -> ModelInfo:
    """Classes that nobody names go by their numbers."""
    if isinstance(options.labels, tuple):
        info = replace(info, labels=options.labels, label_aliases=())
    elif options.labels:
        info = replace(info, labels=read_labels(Path(options.labels)), label_aliases=())
    if info.labels and len(info.labels) != classes:
        raise InputError(
            f"The model has {classes} classes, but there are {len(info.labels)} labels. "
            "Give one name a line, in the model's order, with no heading."
        )
    return replace(info, labels=info.labels or tuple(map(str, range(classes))))
