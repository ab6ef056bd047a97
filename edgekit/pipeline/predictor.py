"""A source or an exported file as one function from a photo to what an exported file returns."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edgekit.data.detections import Limits, detect
from edgekit.data.images import Pixels
from edgekit.data.preprocessing import normalise
from edgekit.errors import InputError
from edgekit.files import StrPath
from edgekit.info import ModelInfo, Preprocessing
from edgekit.networks.overrides import NORMALISATION_ADVICE, settle_labels, settle_preprocessing
from edgekit.networks.source import Source, SourceOptions
from edgekit.runtimes.contents import read_contents
from edgekit.runtimes.session import MOST_THREADS, is_model_file, open_session

if TYPE_CHECKING:
    from torch import nn

    from edgekit.networks.running import Runner

Outputs = list[NDArray[Any]]


@dataclass(frozen=True)
class Predictor:
    info: ModelInfo
    rule: Preprocessing
    # Takes a photo that `rule` has fitted.
    run: Callable[[Pixels], Outputs]
    files: list[Path]
    # None for an exported file.
    source: Source | None = None


def open_predictor(model: "StrPath | nn.Module", options: SourceOptions) -> Predictor:
    if isinstance(model, str | os.PathLike) and is_model_file(path := Path(model)):
        # Another tool's .onnx is a source.
        if read_contents(path).info:
            return _of_export(path, options)
        if path.suffix.lower() == ".tflite":
            raise InputError(
                f"{path} is not edgekit's, so it does not say how to read a photo. Export its "
                "model with edgekit; bench and inspect take the file as it is."
            )
    from edgekit.networks.loading import load_source

    return _of_source(load_source(model, options))


def _rule_of(info: ModelInfo) -> Preprocessing:
    if info.preprocessing is None:
        raise InputError(f"{info.name} {NORMALISATION_ADVICE}")
    return info.preprocessing


def _of_export(path: Path, options: SourceOptions) -> Predictor:
    session = open_session(path, min(MOST_THREADS, cv2.getNumberOfCPUs()))
    assert session.info is not None
    info, own = session.info, session.info.preprocessing
    fixed = {
        "weights": options.weights,
        "input-shape": options.input_shapes,
        "task": options.task not in (None, info.task),
        "mean": own and options.mean,
        "std": own and options.std,
    }
    if stated := [name for name, value in fixed.items() if value]:
        raise InputError(f"--{stated[0]} was fixed when {path} was exported. Leave it out.")
    shapes = (
        [(1, own.channels, own.height, own.width)] if own else [i.shape for i in session.inputs]
    )
    info = replace(info, preprocessing=settle_preprocessing(own, shapes, options))
    if info.task != "raw":
        info = settle_labels(info, len(info.labels), options)
    rule = _rule_of(info)

    def run(fitted: Pixels) -> Outputs:
        batch = fitted[None] if own else np.ascontiguousarray(normalise(fitted[None], rule))
        return session.run([batch])

    return Predictor(info, rule, run, [path, *options.files])


def _of_source(source: Source) -> Predictor:
    from scipy.special import softmax

    from edgekit.networks.running import source_runner

    rule, forward = _rule_of(source.info), source_runner(source)
    gives_logits = source.info.task == "classify" and not _ends_in_softmax(forward, source)

    def run(fitted: Pixels) -> Outputs:
        outputs = forward([np.ascontiguousarray(normalise(fitted[None], rule))])
        if gives_logits:
            outputs[0] = softmax(outputs[0], 1)
        if source.info.task == "detect":
            encodings, scores = (output[0] for output in outputs)
            return detect(encodings, scores, source.anchors, Limits()).to_outputs()
        return outputs

    return Predictor(source.info, rule, run, source.files, source)


def _ends_in_softmax(forward: "Runner", source: Source) -> bool:
    """On noise, nothing else returns scores that are all positive and sum to one."""
    noise = np.random.default_rng(0).standard_normal(source.input_shapes[0], np.float32)
    scores = forward([noise])[0]
    return bool(scores.min() >= 0 and abs(scores.sum() - 1) < 1e-5)
