"""Timing a whole frame. Runs in the agent's worker, with the same steps as `predict`."""

import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgekit.data.detections import Detections
from edgekit.data.images import read_image
from edgekit.data.preprocessing import fit_image
from edgekit.device_bench.agent import LOADERS, Message, sample
from edgekit.info import ModelInfo

STAGES = ("decode_ms", "resize_ms", "run_ms", "postprocess_ms")
TOP_CLASSES = 5


def measure(runtime: Any, job: Message, inputs: list[Any]) -> Message:
    info = ModelInfo.from_json(job["info"], job["model"])
    rule = info.preprocessing
    assert rule
    cv2.setNumThreads(job["threads"])
    run = LOADERS[job["format"]](runtime, job, inputs)
    clocks = []

    def one_frame() -> None:
        start = time.perf_counter()
        photo = read_image(Path(job["photo"]))
        decoded = time.perf_counter()
        fitted = fit_image(photo, rule)[None]
        resized = time.perf_counter()
        outputs = run([fitted])
        ran = time.perf_counter()
        _postprocess(outputs, info, photo.shape)
        clocks.append((start, decoded, resized, ran, time.perf_counter()))

    one_frame()
    sample(one_frame, job["seconds"], job["runs"])
    stages = np.diff(clocks[1:]) * 1000
    medians = dict(zip(STAGES, np.median(stages, axis=0).tolist(), strict=True))
    return {**medians, "total_ms": float(np.median(stages.sum(axis=1)))}


def _postprocess(outputs: list[Any], info: ModelInfo, photo_shape: tuple[int, ...]) -> Any:
    """What an app does next: rank the classes, map the boxes onto the photo, or make the mask."""
    if info.task == "classify":
        return np.argsort(-outputs[0][0])[:TOP_CLASSES]
    if info.task == "segment":
        return outputs[0][0].argmax(axis=0)
    if info.task == "detect":
        assert info.preprocessing
        return Detections.from_outputs(outputs).in_photo(
            photo_shape[0], photo_shape[1], info.preprocessing
        )
    return outputs
