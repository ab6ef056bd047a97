"""Checking a written file, in its real runtime, against the source."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.graph.nodes import Array
from edgekit.runtimes.session import Session

# Of the largest expected value. Float32 rounding stays far below it.
FLOAT_TOLERANCE = 1e-3
# Outputs smaller than this are compared as if they were this large.
SMALLEST_SCALE = 1e-4
# Below this, float32 probabilities no longer tell their logits.
SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Probe:
    # What the file takes, what the source takes, and what the file must return.
    feed: list[Array]
    source_feed: list[Array]
    expected: list[Array]


def as_logits(probabilities: Array) -> Array:
    """Probabilities hide errors in all but the winning class; their logarithms do not."""
    logs = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))
    return np.asarray(logs - logs.mean(-1, keepdims=True))


def relative_error(found: Array, expected: Array, smallest_scale: float = SMALLEST_SCALE) -> float:
    if found.shape != expected.shape or not np.isfinite(found).all():
        return float("inf")
    scale = max(float(np.abs(expected).max(initial=0)), smallest_scale)
    return float(np.abs(found - expected).max(initial=0)) / scale


def largest_error(session: Session, probes: Sequence[Probe], classifies: bool) -> float:
    errors = []
    for probe in probes:
        found, expected = session.run(probe.feed), list(probe.expected)
        if len(found) != len(expected):
            return float("inf")
        if classifies:
            # Float32 probabilities give logits to about 1e-7, however small those are.
            errors.append(relative_error(as_logits(found.pop(0)), as_logits(expected.pop(0)), 0.01))
        errors += map(relative_error, found, expected)
    return max(errors)
