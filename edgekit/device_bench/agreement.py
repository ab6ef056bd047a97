"""Whether a device computes what the host does."""

import math

import numpy as np
from numpy.typing import NDArray

from edgekit.device_bench.device import Trial
from edgekit.runtimes.contents import Contents

FLOAT_TOLERANCE = 1e-3
# Arm's and x86's integer kernels round differently, and the layers after them carry that on.
QUANTIZED_TOLERANCE = 0.15
DETECTOR_SCORES = 2
LEAST_PROBABILITY = 1e-12
CHOOSERS = {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "ARG_MAX", "ARG_MIN", "TOPK_V2"}
CHOOSERS |= {"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}


def tolerance(contents: Contents) -> float:
    return QUANTIZED_TOLERANCE if contents.quantized else FLOAT_TOLERANCE


def may_flip(contents: Contents) -> bool:
    """Whether a near-tie can change an output wholesale, so that a difference proves nothing."""
    return not _ends_in_suppression(contents) and not CHOOSERS.isdisjoint(contents.operators)


def output_difference(contents: Contents, host: Trial, device: bytes) -> float | None:
    """The worst output's error as a share of its length, up to 1. None if nothing was detected."""
    assert host.outputs is not None
    if len(device) != len(host.outputs):
        return 1.0
    pairs = list(zip(_split(host.outputs, host), _split(device, host), strict=True))
    if _ends_in_suppression(contents):
        return _score_difference(contents, *pairs[DETECTOR_SCORES])
    if contents.info and contents.info.task == "classify":
        pairs[0] = (_logits(pairs[0][0]), _logits(pairs[0][1]))
    return max((_relative_error(*pair) for pair in pairs), default=0.0)


def _logits(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Softmax hides an error when one class is certain, and magnifies it when none is."""
    logarithms = np.log(probabilities.clip(LEAST_PROBABILITY, 1))
    return logarithms - logarithms.mean()


def _score_difference(
    contents: Contents, expected: NDArray[np.float64], actual: NDArray[np.float64]
) -> float | None:
    """Boxes of nearly equal scores may swap places, but the ranked scores stay."""
    if not expected.any() and not actual.any():
        return None
    # Integer rounding can also change which boxes get suppressed, though never the best one.
    ranks = slice(1 if contents.quantized else None)
    # A box that just misses the threshold is reported as 0.
    limits = contents.info.details.get("limits", {}) if contents.info else {}
    floor = limits.get("min_score", 0)
    gaps = np.maximum(expected, floor) - np.maximum(actual, floor)
    return float(np.nan_to_num(abs(gaps[ranks]), nan=1, posinf=1).max())


def _ends_in_suppression(contents: Contents) -> bool:
    ours = contents.info is not None and contents.info.task == "detect"
    return ours or "TFLite_Detection_PostProcess" in contents.operators


def _split(content: bytes, host: Trial) -> list[NDArray[np.float64]]:
    arrays, offset = [], 0
    for dtype, count in host.output_types:
        values = np.frombuffer(content, dtype, count, offset)
        arrays.append(values.astype(np.float64))
        offset += values.nbytes
    return arrays


def _relative_error(expected: NDArray[np.float64], actual: NDArray[np.float64]) -> float:
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return 1.0
    error = float(np.linalg.norm(actual[finite] - expected[finite]))
    length = max(float(np.linalg.norm(expected[finite])), error)
    if not math.isfinite(error):
        return 1.0
    return error / length if error else 0.0
