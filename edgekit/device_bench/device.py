"""What the sampler needs from any device."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from edgekit.device_bench.results import Frame, Machine, OperatorTime
from edgekit.device_bench.workload import Workload
from edgekit.errors import InputError

WARM_UP_SECONDS = 0.1
# The profilers keep every event, in buffers that a longer run would overflow.
PROFILED_RUNS = 20


class DeviceError(InputError):
    """The device cannot be used any further. Other devices go on."""


class JobError(InputError):
    """One file could not be measured. Other files on the device go on."""


@dataclass(frozen=True)
class Window:
    """A stretch of back-to-back runs, and the device's state at its end."""

    median_ms: float
    runs: int
    samples_ms: list[float] = field(default_factory=list)
    p95_ms: float | None = None
    # The share of the CPU that other programs took.
    load: float = 0.0
    celsius: float | None = None
    throttled: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    """One fresh process: it loads a file, warms up and measures."""

    windows: list[Window]
    runtime: str
    load_ms: float | None
    model_memory_bytes: int | None
    process_memory_bytes: int | None
    # Every output's bytes, one after another, if they were asked for.
    outputs: bytes | None
    # The type and the number of values of each. benchmark_model does not say.
    output_types: list[tuple[str, int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Readiness:
    machine: Machine
    celsius: float | None
    # By file format: the runtime that runs it, or why none does and what would help.
    runtimes: dict[str, str]
    missing: dict[str, str]


class Device(Protocol):
    name: str

    def connect(self) -> Readiness: ...

    def trial(
        self, workload: Workload, threads: int, seconds: float, runs: int, outputs: bool
    ) -> Trial:
        """Measure for at least `seconds` and `runs`."""

    def sustain(self, workload: Workload, threads: int, seconds: float) -> Iterator[Window]: ...

    def time_frame(self, workload: Workload, threads: int, seconds: float, runs: int) -> Frame: ...

    def profile(self, workload: Workload, threads: int) -> list[OperatorTime]: ...

    def interrupt(self) -> None:
        """Make the thread that is using the device fail soon. Called from another thread."""

    def close(self) -> None:
        """Leave nothing running or stored. Safe after any failure."""
