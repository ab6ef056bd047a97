"""Google's benchmark_model: where to get it, and how to read what it prints.

There are two programs of that name, the classic one and LiteRT's. Their summaries differ, but both
print the lines of tflite/tools/benchmark/benchmark_model.cc, in microseconds.
"""

import http.client
import os
import re
import urllib.request
from pathlib import Path

from platformdirs import user_cache_path

from edgekit.device_bench.device import DeviceError, JobError, Trial, Window
from edgekit.errors import first_line
from edgekit.files import write_atomically

MIRROR_VARIABLE = "EDGEKIT_BENCHMARK_MODEL_URL"
RELEASES = (
    "https://storage.googleapis.com/tensorflow-nightly-public/prod/tensorflow/release/lite/tools/"
    "nightly/latest"
)
BUILDS = {
    "arm64-v8a": "android_aarch64_benchmark_model",
    "armeabi-v7a": "android_arm_benchmark_model",
}
MEBIBYTE = 2**20
NUMBER = r"([\d.]+(?:e[+-]?\d+)?)"


def download(abi: str, timeout: float) -> Path:
    """The program for `abi`, from the cache after the first time."""
    if abi not in BUILDS:
        raise DeviceError(
            f"Google publishes no benchmark_model for {abi}. Build one, and name it with "
            "--benchmark-model."
        )
    cached = user_cache_path("edgekit") / BUILDS[abi]
    if not cached.is_file():
        url = f"{os.environ.get(MIRROR_VARIABLE, RELEASES)}/{BUILDS[abi]}"
        try:
            with urllib.request.urlopen(url, timeout=timeout) as response:
                content = response.read()
            if not content.startswith(b"\x7fELF"):
                raise ValueError("what came is not a program")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise DeviceError(
                f"Cannot download {url}: {first_line(error)}. Fetch it another way, and name it "
                "with --benchmark-model."
            ) from error
        write_atomically(cached, content)
    return cached


def read_trial(log: str, outputs: bytes | None) -> Trial:
    # The first such line is the warm-up. A profile's own start with "Timings" or "Memory".
    lines = re.findall(r"^(?:INFO: )?(count=\d+ curr=.*|count=\d+ first=.*)", log, re.MULTILINE)
    if len(lines) < 2:
        raise JobError("benchmark_model printed no timings. Check that it is the right program.")
    figures = {name: float(text) for name, text in re.findall(rf"(\w+)={NUMBER}", lines[1])}
    # Runs that all took the same time are printed as "curr" alone.
    typical = figures.get("median", figures.get("avg", figures["curr"]))
    p95 = figures.get("p95")
    notes = []
    if "avg" in figures and "median" not in figures:
        notes.append("This benchmark_model is too old to print a median, so the mean is shown.")
    added = _find(rf"overall={NUMBER}|Overall footprint:\s+{NUMBER}", log)
    peak = _find(rf"periodic monitoring: {NUMBER}|Peak memory:\s+{NUMBER}", log)
    return Trial(
        windows=[Window(typical / 1000, int(figures["count"]), p95_ms=p95 and p95 / 1000)],
        runtime="benchmark_model" + " (LiteRT)" * ("BENCHMARK RESULTS" in log),
        load_ms=_find(rf"Initialized session in {NUMBER}ms", log),
        model_memory_bytes=None if added is None else round(added * MEBIBYTE),
        process_memory_bytes=None if peak is None else round(peak * MEBIBYTE),
        outputs=outputs,
        notes=notes,
    )


def _find(pattern: str, log: str) -> float | None:
    match = re.search(pattern, log)
    return float(next(filter(None, match.groups()))) if match else None
