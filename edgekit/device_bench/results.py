"""What `bench` finds. `bench --json` prints a Report, and `compare` reads it back."""

from dataclasses import dataclass, field

from edgekit.errors import CheckError, InputError

FORMAT_VERSION = 1


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int | None
    architecture: str
    system: str
    governor: str | None
    # Its timings then say nothing about real hardware.
    emulated: bool


@dataclass
class DeviceRecord:
    name: str
    machine: Machine | None = None
    start_celsius: float | None = None
    peak_celsius: float | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class Latency:
    median_ms: float
    # benchmark_model reports neither p90 nor p99, nor its samples.
    p90_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    fps: float
    runs: int
    # Half the width of a 95% interval around the median, as a share of it.
    uncertainty: float
    # One for each fresh process.
    trial_medians_ms: list[float]
    samples_ms: list[float]


@dataclass(frozen=True)
class Frame:
    """Medians of each stage, and of their sum."""

    decode_ms: float
    resize_ms: float
    run_ms: float
    postprocess_ms: float
    total_ms: float


@dataclass(frozen=True)
class OperatorTime:
    operator: str
    count: int
    share: float


@dataclass(frozen=True)
class Moment:
    """One step of a sustained run."""

    second: float
    median_ms: float
    celsius: float | None
    throttled: bool


@dataclass(frozen=True)
class Accuracy:
    metric: str
    percent: float
    images: int


@dataclass
class Measurement:
    """One file, on one device, at one thread count. What could not be measured is None."""

    file: str
    device: str
    threads: int
    size_bytes: int
    parameters: int
    multiply_adds: int | None
    weights_hash: str | None = None
    runtime: str | None = None
    latency: Latency | None = None
    load_ms: float | None = None
    # What loading and running the model added to the process's peak, and that whole peak.
    model_memory_bytes: int | None = None
    process_memory_bytes: int | None = None
    emulated: bool = False
    # Both hold reasons, and are empty when all was well.
    noisy: list[str] = field(default_factory=list)
    throttled: list[str] = field(default_factory=list)
    # Against the host's outputs for the same input. None on the host itself.
    output_difference: float | None = None
    outputs_match: bool | None = None
    frame: Frame | None = None
    operators: list[OperatorTime] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)
    accuracy: Accuracy | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def title(self) -> str:
        return f"{self.file} on {self.device}, {threads_text(self.threads)}"


@dataclass(frozen=True)
class Verdict:
    """One budget, held against one measurement."""

    subject: str
    quantity: str
    unit: str
    limit: float
    value: float | None
    passed: bool
    summary: str


@dataclass
class Report:
    format_version: int
    created: str
    devices: list[DeviceRecord]
    results: list[Measurement]
    budgets: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def errors(self) -> list[str]:
        errors = [f"{device.name}: {device.error}" for device in self.devices if device.error]
        return errors + [f"{r.title}: {r.error}" for r in self.results if r.error]

    def check(self) -> None:
        """Raise CheckError for a missed budget or wrong outputs, else InputError for a failure."""
        misses = [f"{v.subject}: {v.summary}" for v in self.budgets if not v.passed]
        misses += [
            f"{result.title}: its outputs differ from this computer's by "
            f"{result.output_difference:.1%}. Upgrade the device's runtime before you ship it."
            for result in self.results
            if result.outputs_match is False
        ]
        if problems := self.errors + misses:
            raise (CheckError if misses else InputError)("\n".join(problems))
