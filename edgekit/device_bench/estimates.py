"""From trials to figures, and how far those can be trusted."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from edgekit.device_bench.device import Trial, Window
from edgekit.device_bench.results import Latency

NOISY_UNCERTAINTY = 0.05
NOISY_LOAD = 0.2


def summarise(trials: Sequence[Trial]) -> Latency:
    windows = _windows(trials)
    medians = [statistics.median(w.median_ms for w in trial.windows) for trial in trials]
    samples = [sample for window in windows for sample in window.samples_ms]
    p90 = p95 = p99 = None
    if samples:
        median, p90, p95, p99 = np.percentile(samples, (50, 90, 95, 99)).tolist()
    else:
        median = statistics.median(medians)
        tails = [window.p95_ms for window in windows if window.p95_ms is not None]
        p95 = statistics.median(tails) if tails else None
    # A clock that counts whole microseconds reads 0 for the tiniest model.
    median = max(median, 1e-6)
    lower, upper = np.percentile(medians, (25, 75)).tolist()
    return Latency(
        median_ms=median,
        p90_ms=p90,
        p95_ms=p95,
        p99_ms=p99,
        fps=1000 / median,
        runs=sum(window.runs for window in windows),
        # A box plot's notch. Runs in one process share their luck, so only trials count.
        uncertainty=1.58 * (upper - lower) / math.sqrt(len(medians)) / median,
        trial_medians_ms=medians,
        samples_ms=samples,
    )


def noise(trials: Sequence[Trial]) -> list[str]:
    reasons = []
    load = statistics.fmean(window.load for window in _windows(trials))
    if load > NOISY_LOAD:
        reasons.append(f"other programs took {load:.0%} of the CPU")
    uncertainty = summarise(trials).uncertainty
    if uncertainty > NOISY_UNCERTAINTY:
        reasons.append(f"the median is uncertain by {uncertainty:.0%}")
    return reasons


def _windows(trials: Sequence[Trial]) -> list[Window]:
    return [window for trial in trials for window in trial.windows]
