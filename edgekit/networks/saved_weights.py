"""Loading weights as people save them, without running a pickle."""

import argparse
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edgekit.errors import InputError, first_line, some_of
from edgekit.networks.checkpoint import load_tensors
from edgekit.networks.limits import MAX_CLASSES

# Averaged weights come first, as in timm: they are the ones that the run was scored on.
AVERAGED_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
NESTING_KEYS = (*AVERAGED_KEYS, "state_dict", "model_state_dict", "model", "net")
DEEPEST_NESTING = 3
SAVE_ADVICE = "Save the weights with torch.save(model.state_dict(), FILE), or as safetensors."


@dataclass
class SavedWeights:
    tensors: dict[str, Tensor]
    # The file's name, and the key that the tensors were under.
    origin: str
    # The command line of the training script, where the file has it.
    arguments: dict[str, Any] = field(default_factory=dict)


class _Inert:
    """Stands in for each class and function that a pickle names, so that none of them runs."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {})


def read_weights(path: Path) -> SavedWeights:
    if not path.is_file():
        raise InputError(f"There is no weights file at {path}. Check the path.")
    with path.open("rb") as file:
        # Eight bytes of length, then a JSON header.
        if file.read(9)[8:] == b"{":
            return SavedWeights(load_tensors(path)[0], path.name)
    content = _unpickle(path)
    keys, tensors = _find_state_dict(content, path, DEEPEST_NESTING)
    arguments = content.get("args")
    return SavedWeights(
        dict(tensors),
        path.name + (f" ({'/'.join(keys)})" if keys else ""),
        arguments if isinstance(arguments, dict) else getattr(arguments, "__dict__", {}),
    )


def _unpickle(path: Path) -> Any:
    try:
        allowed: list[Any] = [argparse.Namespace]
        if zipfile.is_zipfile(path):
            named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            allowed = [(_Inert, name) for name in named]
        with torch.serialization.safe_globals(allowed), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        # A damaged pickle can raise anything. Torch's own advice is to run it, so it is not quoted.
        raise InputError(
            f"Cannot read weights from {path}: it is cut short, of another kind, or needs code to "
            f"run as it loads. {SAVE_ADVICE}"
        ) from error


def _find_state_dict(content: Any, path: Path, depth: int) -> tuple[list[str], Mapping[str, Any]]:
    if isinstance(content, Mapping) and depth:
        if _is_state_dict(content):
            return [], content
        known = [key for key in NESTING_KEYS if isinstance(content.get(key), Mapping)]
        others = [key for key, value in content.items() if _is_state_dict(value)]
        if not known and len(others) > 1:
            raise InputError(f"{path} holds several models: {some_of(others)}. {SAVE_ADVICE}")
        if known or others:
            key = (known or others)[0]
            keys, tensors = _find_state_dict(content[key], path, depth - 1)
            return [str(key), *keys], tensors
    raise InputError(f"{path} holds no state dict; it may be a whole pickled model. {SAVE_ADVICE}")


def _is_state_dict(content: Any) -> bool:
    return (
        isinstance(content, Mapping)
        and bool(content)
        and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in content.items())
    )


def _renamed_for(model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors without the prefix that a wrapper such as DataParallel gave their names."""
    expected = model.state_dict().keys()
    if tensors.keys() == expected:
        return dict(tensors)
    # torch.compile and AveragedModel leave these marks.
    plain = {k.replace("_orig_mod.", ""): v for k, v in tensors.items() if k != "n_averaged"}
    parts = next(iter(plain), "").split(".")
    prefixes = ["".join(f"{part}." for part in parts[:count]) for count in range(len(parts))]
    prefix = max(prefixes, key=lambda p: sum(key.removeprefix(p) in expected for key in plain))
    return {key.removeprefix(prefix): value for key, value in plain.items()}


def _misshapen(model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    """The shape that the model needs, for each tensor that has another."""
    return {
        key: own.shape
        for key, own in model.state_dict().items()
        if key in tensors and not nn.parameter.is_lazy(own) and own.shape != tensors[key].shape
    }


def apply_weights(model: nn.Module, saved: SavedWeights) -> None:
    tensors = _renamed_for(model, saved.tensors)
    wrong = f"The weights in {saved.origin} are not this model's"
    way_out = "Name the model that they were trained with."
    if misshapen := _misshapen(model, tensors):
        shapes = [f"{k} is {list(tensors[k].shape)}, not {list(v)}" for k, v in misshapen.items()]
        raise InputError(f"{wrong}: {some_of(shapes, 3)}. {way_out}")
    try:
        missing, unexpected = model.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise InputError(f"{wrong}: {first_line(error)}. {way_out}") from error
    # safetensors stores a tied weight under one of its names.
    own = model.state_dict(keep_vars=True)
    loaded = {id(own[key]) for key in tensors.keys() & own.keys()}
    faults = {
        "missing": [key for key in missing if id(own[key]) not in loaded],
        "unexpected": unexpected,
    }
    if found := [f"{kind} {some_of(keys, 4)}" for kind, keys in faults.items() if keys]:
        raise InputError(f"{wrong}: {'; '.join(found)}. {way_out}")
    if broken := [key for key, value in tensors.items() if value.float().isnan().any()]:
        raise InputError(f"{saved.origin} has NaN in {some_of(broken, 3)}. Use an earlier epoch.")


def build_for_weights(
    build: Callable[[int], nn.Module], usual_classes: int, saved: SavedWeights
) -> tuple[nn.Module, int]:
    """`build(classes)` holding the weights, with the class count that their last layer has."""
    model, classes = build(usual_classes), usual_classes
    tensors = _renamed_for(model, saved.tensors)
    if misshapen := _misshapen(model, tensors):
        key, shape = misshapen.popitem()
        classes += tensors[key].shape[:1].numel() - shape[:1].numel()
        if 0 < classes <= MAX_CLASSES:
            model = build(classes)
    apply_weights(model, saved)
    return model, classes
