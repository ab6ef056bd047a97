"""Measuring every file on one device: in turns, each in a fresh process, until stable."""

import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from edgekit.device_bench.agreement import may_flip, output_difference, tolerance
from edgekit.device_bench.device import Device, DeviceError, JobError, Readiness, Trial, Window
from edgekit.device_bench.estimates import noise, summarise
from edgekit.device_bench.results import DeviceRecord, Measurement, Moment
from edgekit.device_bench.workload import Workload
from edgekit.errors import InputError

MIN_TRIALS = 3
ENOUGH_TRIALS = 5
MAX_TRIALS = 30
STABLE_UNCERTAINTY = 0.015
# Of the time that a file is given, what one trial spends measuring.
TRIAL_SHARE = 1 / 14
FRAME_SHARE = 1 / 4
MIN_RUNS = 5
RUNS_FOR_P99 = 100
FOLDERS = re.compile(r"""(?<![\w:/.])(?:[A-Za-z]:\\|/)(?:[^\s'"/\\]+[/\\])+""")


@dataclass(frozen=True)
class Plan:
    workloads: Sequence[Workload]
    threads: Sequence[int]
    # Roughly the most time that one file at one thread count takes.
    seconds: float
    sustain: float
    frame: bool
    profile: bool
    # Whether a percentile must rest on enough runs, however long those take.
    exact_tail: bool
    # Whether to pass over a format that a device cannot run, as when no file was named.
    lenient: bool


@dataclass
class Case:
    workload: Workload
    result: Measurement
    trials: list[Trial] = field(default_factory=list)

    @property
    def is_stable(self) -> bool:
        if len(self.trials) < ENOUGH_TRIALS:
            return False
        latency = summarise(self.trials)
        return latency.uncertainty <= STABLE_UNCERTAINTY and latency.runs >= RUNS_FOR_P99


class DeviceBench:
    def __init__(
        self, device: Device, plan: Plan, references: Mapping[Workload, Trial] | None
    ) -> None:
        """`references` are the host's outputs, or None if `device` is the host."""
        self.device, self.plan, self.references = device, plan, references
        self.record = DeviceRecord(device.name)
        self.cases: list[Case] = []

    def run(self, show: Callable[[float], None]) -> None:
        """Fill `record` and `cases`, and `show` the share done. A failure loses no result."""
        try:
            self._prepare(self.device.connect())
            self._sample(show)
            for case in self._working():
                self._measure_extras(case, show)
        except (InputError, OSError) as error:
            self.record.error = without_folders(str(error))
        finally:
            self.device.close()
        for case in self.cases:
            if len(case.trials) >= MIN_TRIALS:
                self._conclude(case)

    def _prepare(self, readiness: Readiness) -> None:
        self.record.machine = readiness.machine
        self.record.start_celsius = self.record.peak_celsius = readiness.celsius
        can_run = any(w.contents.format in readiness.runtimes for w in self.plan.workloads)
        if not can_run:
            raise DeviceError(readiness.missing[self.plan.workloads[0].contents.format])
        for workload in self.plan.workloads:
            contents = workload.contents
            missing = readiness.missing.get(contents.format)
            if missing and self.plan.lenient:
                self._note(self.record.notes, f"Skipped the .{contents.format} files. {missing}")
                continue
            for threads in self.plan.threads:
                result = Measurement(
                    file=workload.name,
                    device=self.device.name,
                    threads=threads,
                    size_bytes=contents.size_bytes,
                    parameters=contents.parameters,
                    multiply_adds=contents.multiply_adds,
                    weights_hash=contents.info.weights_hash if contents.info else None,
                    emulated=readiness.machine.emulated,
                    error=missing,
                )
                self.cases.append(Case(workload, result))
        cores = readiness.machine.cores
        if cores and max(self.plan.threads) > cores:
            self.record.notes.append(f"It has {cores} cores, so more threads only share them.")

    def _working(self) -> list[Case]:
        return [case for case in self.cases if not case.result.error]

    def _sample(self, show: Callable[[float], None]) -> None:
        """All files go on until all are stable, so that any drift falls on all alike."""
        start, allowance = time.monotonic(), self.plan.seconds * len(self._working())
        runs = -(-RUNS_FOR_P99 // MIN_TRIALS) if self.plan.exact_tail else MIN_RUNS
        for done in range(1, MAX_TRIALS + 1):
            for case in self._working():
                with _failing(case.result):
                    self._take_trial(case, runs)
                show((time.monotonic() - start) / allowance)
            no_time = (time.monotonic() - start) * (done + 1) / done > allowance
            if (done >= MIN_TRIALS and no_time) or all(c.is_stable for c in self._working()):
                return

    def _take_trial(self, case: Case, runs: int) -> None:
        result, seconds = case.result, self.plan.seconds * TRIAL_SHARE
        comparing = self.references is not None and not case.trials
        trial = self.device.trial(case.workload, result.threads, seconds, runs, comparing)
        case.trials.append(trial)
        for window in trial.windows:
            self._record_heat(result, window)
        for note in trial.notes:
            self._note(self.record.notes, note)
        if comparing:
            self._compare_outputs(case, trial)

    def _compare_outputs(self, case: Case, trial: Trial) -> None:
        assert self.references is not None
        result, contents = case.result, case.workload.contents
        if case.workload not in self.references:
            result.notes.append("Its outputs were not compared: it does not run on this computer.")
        elif trial.outputs is None:
            self._note(self.record.notes, f"{trial.runtime} saved no outputs to compare.")
        else:
            difference = output_difference(contents, self.references[case.workload], trial.outputs)
            result.output_difference = difference
            if difference is None:
                result.notes.append("It detected nothing to compare. Give a photo with --frame.")
            elif difference > tolerance(contents) and may_flip(contents):
                result.notes.append(
                    f"Its outputs differ by {difference:.1%}, which may be only a near-tie: "
                    "the model picks among its own scores."
                )
            else:
                result.outputs_match = difference <= tolerance(contents)

    def _measure_extras(self, case: Case, show: Callable[[float], None]) -> None:
        result, workload, plan = case.result, case.workload, self.plan
        if plan.frame:
            with _noting(result, "No frame time."):
                if not workload.photo:
                    raise JobError("The file does not say how a photo becomes its input.")
                seconds = plan.seconds * FRAME_SHARE
                result.frame = self.device.time_frame(workload, result.threads, seconds, MIN_RUNS)
        if plan.profile:
            with _noting(result, "No profile."):
                result.operators = self.device.profile(workload, result.threads)
        if plan.sustain:
            start = time.monotonic()
            with _failing(result):
                for window in self.device.sustain(workload, result.threads, plan.sustain):
                    second = round(time.monotonic() - start, 2)
                    moment = Moment(
                        second, window.median_ms, window.celsius, bool(window.throttled)
                    )
                    result.timeline.append(moment)
                    self._record_heat(result, window)
                    show(second / plan.sustain)

    def _record_heat(self, result: Measurement, window: Window) -> None:
        for cause in window.throttled:
            self._note(result.throttled, cause)
        if window.celsius is not None:
            self.record.peak_celsius = max(window.celsius, self.record.peak_celsius or 0)

    def _conclude(self, case: Case) -> None:
        result, trials = case.result, case.trials
        result.latency, result.noisy = summarise(trials), noise(trials)
        result.runtime = trials[0].runtime
        result.load_ms = _typical([trial.load_ms for trial in trials])
        result.model_memory_bytes = _largest([trial.model_memory_bytes for trial in trials])
        result.process_memory_bytes = _largest([trial.process_memory_bytes for trial in trials])
        if result.latency.p99_ms is not None and result.latency.runs < RUNS_FOR_P99:
            result.notes.append(f"Its p99 rests on {result.latency.runs} runs. Raise --seconds.")

    @staticmethod
    def _note(notes: list[str], text: str) -> None:
        if text not in notes:
            notes.append(text)


@contextmanager
def _failing(result: Measurement) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        result.error = without_folders(str(error))


@contextmanager
def _noting(result: Measurement, headline: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        result.notes.append(f"{headline} {without_folders(str(error))}")


def without_folders(message: str) -> str:
    """Reports get shared, and a runtime's message may quote an absolute path."""
    return FOLDERS.sub(".../", message)


def _typical(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _largest(values: list[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
