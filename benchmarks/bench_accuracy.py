"""Check `edgekit bench` itself: against an independent timing, against itself, and under load.

python benchmarks/bench_accuracy.py exports/veloxnet-int8.tflite exports/veloxnet.onnx
"""

import os
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

import edgekit
from edgekit.runtimes.session import open_session

REPEATS = 5
INDEPENDENT_RUNS = 400


def independent_ms(path: Path) -> float:
    """With timeit, in this process, through the session that `predict` uses."""
    session, random = open_session(path), np.random.default_rng(1)
    inputs = [random.integers(0, 256, spec.shape).astype(spec.dtype) for spec in session.inputs]
    times = timeit.repeat(lambda: session.run(inputs), number=1, repeat=INDEPENDENT_RUNS)
    return 1000 * statistics.median(times)


def under_load(path: Path) -> list[str]:
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count() or 1)]
    try:
        return edgekit.bench(path).results[0].noisy
    finally:
        for spinner in spinners:
            spinner.kill()


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        results = [edgekit.bench(path).results[0] for _ in range(REPEATS)]
        medians = [result.latency.median_ms for result in results]
        independent = independent_ms(path)
        worst = max(abs(median / independent - 1) for median in medians)
        print(path.name)
        print("  medians:", *(f"{median:.3f}" for median in medians), "ms")
        print(f"  slowest over fastest: {max(medians) / min(medians) - 1:.1%}")
        print(f"  marked noisy: {sum(bool(result.noisy) for result in results)} of {REPEATS}")
        print(f"  timeit: {independent:.3f} ms, at most {worst:.1%} away")
        print(f"  with every core loaded: {'; '.join(under_load(path)) or 'NOT marked noisy'}")


if __name__ == "__main__":
    main()
