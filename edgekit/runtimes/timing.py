"""A quick comparison of files inside this process. `bench` is the careful one."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from edgekit.runtimes.session import Session

RUNS_PER_TURN = 3


def median_latencies(
    runs: Sequence[tuple[Session, Sequence[NDArray[Any]]]], seconds_each: float, settling: float = 0
) -> list[float]:
    """In ms. The files take short turns, so that all of them meet the same conditions."""
    samples: list[list[float]] = [[] for _ in runs]
    deadline = time.perf_counter() + seconds_each * len(runs)
    while time.perf_counter() < deadline:
        for (session, feed), own in zip(runs, samples, strict=True):
            # A turn starts with cold caches and, on several threads, another file's idle spin.
            settled = time.perf_counter() + settling
            session.run(feed)
            while time.perf_counter() < settled:
                session.run(feed)
            for _ in range(RUNS_PER_TURN):
                started = time.perf_counter()
                session.run(feed)
                own.append(1000 * (time.perf_counter() - started))
    return [statistics.median(own) for own in samples]
