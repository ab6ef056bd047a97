"""From any SOURCE, and what the user states about it, to a Source."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from torch import nn

from edgekit.data.label_files import read_labels
from edgekit.errors import InputError, first_line
from edgekit.files import StrPath
from edgekit.info import ModelInfo, Preprocessing, Resize, Task
from edgekit.networks.architectures import is_model_name, load_named, load_trained
from edgekit.networks.checkpoint import BEST_NAME, hash_weights
from edgekit.networks.graph_files import load_onnx, load_pt2
from edgekit.networks.limits import check_input_shapes, check_weight_bytes
from edgekit.networks.registry import BUILT_IN
from edgekit.networks.running import source_runner
from edgekit.networks.saved_weights import apply_weights, read_weights
from edgekit.networks.source import Source, SourceOptions
from edgekit.networks.user_modules import call_factory, private_copy, unwrapped

FACTORY = re.compile(r"(.+\.py)(?::(\w*))?")
FILE_LOADERS = {".safetensors": load_trained, ".pt2": load_pt2, ".onnx": load_onnx}
WEIGHTS_SUFFIXES = (".pt", ".pth", ".tar", ".ckpt", ".bin")
OUTPUT_RANKS: dict[Task, int] = {"classify": 2, "segment": 4}
NO_OPTIONS = SourceOptions()


def load_source(source: StrPath | nn.Module, options: SourceOptions = NO_OPTIONS) -> Source:
    _check_options(options)
    files = [Path(p) for p in (options.weights, options.labels) if isinstance(p, str | os.PathLike)]
    if isinstance(options.labels, str | os.PathLike):
        options = replace(options, labels=read_labels(Path(options.labels)))
    loaded = _load(source, options)
    loaded.files += files
    if options.input_shapes:
        loaded.input_shapes = tuple((1, *shape) for shape in options.input_shapes)
    if isinstance(loaded.model, nn.Module):
        loaded.model.cpu().float().eval()
    loaded.info = replace(loaded.info, preprocessing=_preprocessing(loaded, options))
    loaded.info = _with_task_and_labels(loaded, options)
    if isinstance(loaded.model, nn.Module):
        loaded.info = replace(loaded.info, weights_hash=hash_weights(loaded.model.state_dict()))
    return loaded


def _check_options(options: SourceOptions) -> None:
    check_input_shapes(options.input_shapes)
    if not all(map(math.isfinite, options.mean or ())):
        raise InputError("--mean must be finite. Give it for pixels scaled to 0..1.")
    if not all(0 < value < math.inf for value in options.std or ()):
        raise InputError("--std must be above zero. For no normalisation, use --mean 0 --std 1.")
    for name, value, kind in (("resize", options.resize, Resize), ("task", options.task, Task)):
        if value and value not in get_args(kind):
            raise InputError(f"There is no {name} {value!r}. Use {', '.join(get_args(kind))}.")


def _load(source: StrPath | nn.Module, options: SourceOptions) -> Source:
    if isinstance(source, nn.Module):
        model = unwrapped(source)
        _check_size(model)
        return _of_module(
            private_copy(model), type(model).__name__.lower(), "the module's", options
        )
    text = os.fspath(source)
    if isinstance(source, str) and is_model_name(text):
        return load_named(text, options)
    if match := FACTORY.fullmatch(text):
        file, factory = Path(match[1]), match[2] or ""
        model = unwrapped(call_factory(file, factory))
        _check_size(model)
        loaded = _of_module(model, factory, f"as {file.name}:{factory} made them", options)
        return replace(loaded, files=[file])
    return _of_file(Path(text), options)


def _check_size(model: nn.Module) -> None:
    tensors = [t for t in (*model.parameters(), *model.buffers()) if not nn.parameter.is_lazy(t)]
    check_weight_bytes(4 * sum(tensor.numel() for tensor in tensors), "The model")


def _of_module(model: nn.Module, name: str, origin: str, options: SourceOptions) -> Source:
    if not options.input_shapes:
        raise InputError("The model does not state its input size. Add --input-shape C,H,W.")
    if options.weights:
        saved = read_weights(Path(options.weights))
        apply_weights(model, saved)
        origin = saved.origin
    return Source(model, ModelInfo(name, "raw"), (), origin)


def _of_file(path: Path, options: SourceOptions) -> Source:
    if (path / BEST_NAME).is_file():
        path = path / BEST_NAME
    suffix = path.suffix.lower()
    if path.is_file() and suffix in WEIGHTS_SUFFIXES:
        raise InputError(
            f"{path} holds weights, but not the model's code. Name the model as the source "
            f"(timm:NAME, torchvision:NAME or file.py:factory), and add: --weights {path}"
        )
    if not path.is_file() or suffix not in FILE_LOADERS:
        fault = f"{path} cannot be a source" if path.exists() else f"There is no model {path}"
        raise InputError(
            f"{fault}. Give {', '.join(BUILT_IN)}, a checkpoint from train, timm:NAME, "
            "torchvision:NAME, file.py:factory, a .pt2 or an .onnx."
        )
    if options.weights:
        raise InputError(f"{path} holds its own weights. Leave out --weights.")
    return FILE_LOADERS[suffix](path, options)


def _preprocessing(source: Source, options: SourceOptions) -> Preprocessing | None:
    own = source.info.preprocessing
    mean, std = options.mean or (own and own.mean), options.std or (own and own.std)
    if not mean or not std:
        if mean or std or options.resize:
            raise InputError(
                "The model does not state its normalisation, so give both --mean and --std. "
                "If it takes pixels scaled to 0..1, use --mean 0 --std 1."
            )
        return None
    shape, *others = source.input_shapes
    if others or len(shape) != 4 or shape[1] not in (1, 3):
        raise InputError(
            "Only a model with one input of 1,H,W or 3,H,W can take photos; this one takes "
            f"{_shown(source)}. Correct --input-shape, or leave out --mean and --std."
        )
    _, channels, height, width = shape
    if not {len(mean), len(std)} <= {1, channels}:
        raise InputError(
            f"Give --mean and --std one value, or one for each of {channels} channels."
        )
    mean, std = mean * (channels // len(mean)), std * (channels // len(std))
    rule = Preprocessing(channels, height, width, mean, std)
    if own and options.resize in (None, own.resize):
        return replace(own, channels=channels, height=height, width=width, mean=mean, std=std)
    return replace(rule, resize=options.resize or rule.resize)


def _shown(source: Source) -> str:
    return " and ".join(",".join(map(str, shape[1:])) for shape in source.input_shapes)


def _with_task_and_labels(source: Source, options: SourceOptions) -> ModelInfo:
    info, task = source.info, options.task or source.info.task
    if task == "detect" and info.task != "detect":
        raise InputError("Only the built-in detector has the task detect. Use --task raw.")
    if task == "raw" and not options.labels and not isinstance(source.model, nn.Module):
        # A graph has been through its shapes already.
        return info
    shape = _first_output_shape(source)
    if isinstance(options.labels, tuple):
        info = replace(info, labels=options.labels, label_aliases=())
        if task == "raw" and not options.task:
            task = next((t for t, rank in OUTPUT_RANKS.items() if rank == len(shape)), task)
    if task == "raw":
        return replace(info, task=task)
    if task != "detect" and (len(shape) != OUTPUT_RANKS[task] or shape[0] != 1):
        wanted = "[1, classes]" if task == "classify" else "[1, classes, H, W]"
        raise InputError(
            f"To {task}, a model must return {wanted}; this one returns {list(shape)}. "
            "Use --task raw."
        )
    classes = len(source.info.labels) if task == "detect" else shape[1]
    if task == "classify" and classes == 1:
        raise InputError("The model has one output, whose softmax is always 1. Use --task raw.")
    if info.labels and len(info.labels) != classes:
        raise InputError(
            f"The model has {classes} classes, but there are {len(info.labels)} labels. "
            "Give one name a line, in the model's order, with no heading."
        )
    return replace(info, task=task, labels=info.labels or tuple(map(str, range(classes))))


def _first_output_shape(source: Source) -> tuple[int, ...]:
    rng = np.random.default_rng(0)
    try:
        outputs = source_runner(source)([rng.random(s, np.float32) for s in source.input_shapes])
    except Exception as error:
        # This is the user's code, which may raise anything.
        raise InputError(
            f"The model fails on an input of {_shown(source)}: {first_line(error)}. "
            "Check --input-shape; --verbose shows the traceback."
        ) from error
    if not outputs:
        raise InputError("The model returns no tensor. Return tensors, or a tuple or dict of them.")
    return outputs[0].shape
