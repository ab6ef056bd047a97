"""Telling what got slower between two benchmarks."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from edgekit.data.text import read_text
from edgekit.device_bench.results import FORMAT_VERSION, Latency, Measurement, Report, threads_text
from edgekit.errors import CheckError, InputError
from edgekit.files import StrPath

Outcome = Literal["slower", "faster", "same", "failed"]


@dataclass(frozen=True)
class Change:
    file: str
    device: str
    threads: int
    before_ms: float
    after_ms: float | None
    # Both are shares of `before_ms`.
    change: float | None
    noise: float
    outcome: Outcome


@dataclass(frozen=True)
class Comparison:
    format_version: int
    changes: list[Change]
    # What else differs, and so might explain a change: machines, runtimes, weights, conditions.
    notes: list[str]

    def check(self) -> None:
        """Raise CheckError if anything got slower by more than the noise, or no longer runs."""
        worse = [
            f"{change.file} on {change.device}, {threads_text(change.threads)}: "
            + ("it no longer runs." if change.change is None else f"{change.change:.1%} slower.")
            for change in self.changes
            if change.outcome in ("slower", "failed")
        ]
        if worse:
            raise CheckError("\n".join(worse))


def compare(before: StrPath | Report, after: StrPath | Report, tolerance: float = 5) -> Comparison:
    """Compare median latencies.

    The noise is the two uncertainties added up, and at least `tolerance` percent: a machine drifts
    between two runs in ways that neither can see.
    """
    if not 0 <= tolerance < float("inf"):
        raise InputError("--tolerance is a percentage of 0 or more.")
    old, new = (r if isinstance(r, Report) else _read(Path(r)) for r in (before, after))
    # One device against another is a fair question, whatever each was called.
    device_of = {device.name: device.name for device in old.devices}
    if len(old.devices) == len(new.devices) == 1:
        device_of = {old.devices[0].name: new.devices[0].name}
    later = {(result.file, result.device, result.threads): result for result in new.results}
    failed = {device.name for device in new.devices if device.error}
    changes, notes = [], list(_machine_differences(old, new, device_of))
    for result in old.results:
        if not result.latency:
            continue
        device = device_of.get(result.device, result.device)
        match = later.pop((result.file, device, result.threads), None)
        if match or device in failed:
            changes.append(_change(result, result.latency, device, match, tolerance / 100))
            notes += _caveats(result, match) if match else ()
        else:
            notes.append(f"Only before: {result.title}.")
    notes += [f"Only after: {result.title}." for result in later.values() if result.latency]
    if not changes:
        raise InputError(
            "The two benchmarks share no measurement. Bench files of the same names, "
            "with the same --device and --threads."
        )
    return Comparison(FORMAT_VERSION, changes, list(dict.fromkeys(notes)))


def _read(path: Path) -> Report:
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Make it with `edgekit bench --json`.")
    try:
        stored = json.loads(read_text(path))
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer edgekit. Upgrade edgekit.")
        report = TypeAdapter(Report).validate_python(stored)
        latencies = [result.latency for result in report.results if result.latency]
        if not all(0 < x.median_ms < 1e12 and 0 <= x.uncertainty < 1e12 for x in latencies):
            raise ValueError("impossible latency")
    except (ValueError, TypeError, KeyError, RecursionError, ValidationError) as error:
        raise InputError(
            f"{path} is not a whole benchmark result. Make it with `edgekit bench --json > FILE`."
        ) from error
    return report


def _change(
    result: Measurement, old: Latency, device: str, match: Measurement | None, tolerance: float
) -> Change:
    start = (result.file, device, result.threads, old.median_ms)
    if not match or not match.latency or match.error:
        return Change(*start, None, None, tolerance, "failed")
    new = match.latency
    change = new.median_ms / old.median_ms - 1
    noise = max(tolerance, old.uncertainty + new.uncertainty * (1 + change))
    outcome: Outcome = "slower" if change > noise else "faster" if change < -noise else "same"
    return Change(*start, new.median_ms, change, noise, outcome)


def _machine_differences(old: Report, new: Report, device_of: dict[str, str]) -> Iterator[str]:
    machines = {device.name: device.machine for device in new.devices}
    for device in old.devices:
        later = machines.get(device_of[device.name])
        if device.machine and later and device.machine != later:
            pairs = zip(asdict(device.machine).items(), asdict(later).values(), strict=True)
            listed = "; ".join(f"{name} {a}, then {b}" for (name, a), b in pairs if a != b)
            yield f"The machines differ on {device.name}: {listed}."


def _caveats(old: Measurement, new: Measurement) -> Iterator[str]:
    if new.runtime and old.runtime != new.runtime:
        yield f"The runtimes differ on {new.device}: {old.runtime}, then {new.runtime}."
    if old.weights_hash != new.weights_hash:
        yield f"{new.file} has other weights."
    for when, result in (("Before", old), ("After", new)):
        for mark in ("noisy", "throttled", "emulated"):
            if getattr(result, mark):
                yield f"{when}, {result.file} on {result.device} was {mark}."
