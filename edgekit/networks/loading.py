"""From any SOURCE, and what the user states about it, to a Source."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from edgekit.errors import InputError, first_line
from edgekit.files import StrPath
from edgekit.info import ModelInfo, Task
from edgekit.networks.architectures import is_model_name, load_named, load_trained
from edgekit.networks.checkpoint import hash_weights
from edgekit.networks.checkpoint_header import checkpoint_in
from edgekit.networks.graph_files import load_onnx, load_pt2
from edgekit.networks.limits import check_weight_bytes
from edgekit.networks.overrides import settle_labels, settle_preprocessing, shown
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
    loaded = _load(source, options)
    loaded.files += options.files
    if options.input_shapes:
        loaded.input_shapes = tuple((1, *shape) for shape in options.input_shapes)
    if isinstance(loaded.model, nn.Module):
        loaded.model.cpu().float().eval()
    rule = settle_preprocessing(loaded.info.preprocessing, loaded.input_shapes, options)
    loaded.info = replace(loaded.info, preprocessing=rule)
    loaded.info = _with_task_and_labels(loaded, options)
    if isinstance(loaded.model, nn.Module):
        loaded.info = replace(loaded.info, weights_hash=hash_weights(loaded.model.state_dict()))
    return loaded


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
    return _of_file(checkpoint_in(Path(text)), options)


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


def _with_task_and_labels(source: Source, options: SourceOptions) -> ModelInfo:
    info, task = source.info, options.task or source.info.task
    if task == "detect" and info.task != "detect":
        raise InputError("Only the built-in detector has the task detect. Use --task raw.")
    if task == "raw" and not options.labels and not isinstance(source.model, nn.Module):
        # A graph has been through its shapes already.
        return info
    shape = _first_output_shape(source)
    if task == "raw" and options.labels and not options.task:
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
    return settle_labels(replace(info, task=task), classes, options)


def _first_output_shape(source: Source) -> tuple[int, ...]:
    rng = np.random.default_rng(0)
    try:
        outputs = source_runner(source)([rng.random(s, np.float32) for s in source.input_shapes])
    except Exception as error:
        # This is the user's code, which may raise anything.
        raise InputError(
            f"The model fails on an input of {shown(source.input_shapes)}: {first_line(error)}. "
            "Check --input-shape; --verbose shows the traceback."
        ) from error
    if not outputs:
        raise InputError("The model returns no tensor. Return tensors, or a tuple or dict of them.")
    return outputs[0].shape
