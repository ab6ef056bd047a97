"""An Android phone, measured with benchmark_model over adb."""

import base64
import math
import re
import secrets
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edgekit.device_bench import benchmark_model
from edgekit.device_bench.adb import Adb
from edgekit.device_bench.device import (
    PROFILED_RUNS,
    WARM_UP_SECONDS,
    DeviceError,
    JobError,
    Readiness,
    Trial,
    Window,
)
from edgekit.device_bench.profiling import parse_summary
from edgekit.device_bench.results import Frame, Machine, OperatorTime
from edgekit.device_bench.workload import Workload

# The one place where adb's user may write and run programs.
SCRATCH = "/data/local/tmp"
STALE_MINUTES = 60
SUSTAINED_STEP_SECONDS = 2.0
THERMAL_STATES = ("light", "moderate", "severe", "critical", "emergency", "shutdown")
NOT_EXECUTABLE = (126, 127)
SIGNALLED = 128


class AndroidDevice:
    def __init__(self, serial: str, program: Path | None, timeout: float) -> None:
        self.name = f"adb:{serial}" if serial else "adb"
        self._serial, self._program, self._timeout = serial, program, timeout
        self._adb = Adb(timeout)
        self._abi = ""
        self._folder = ""
        self._interrupted = False
        self._staged: dict[Workload, list[str]] = {}

    def connect(self) -> Readiness:
        self._adb.choose(self._serial)
        found = dict(re.findall(r"\[(.*?)\]: \[(.*)\]", self._adb.shell("getprop")[1]))
        self._abi = found.get("ro.product.cpu.abi", "an unknown ABI")
        cpus = "/sys/devices/system/cpu"
        _, cores = self._adb.shell("grep -c ^processor /proc/cpuinfo")
        status, governors = self._adb.shell(f"cat {cpus}/cpufreq/policy*/scaling_governor")
        chip = found.get("ro.soc.model") or found.get("ro.board.platform")
        machine = Machine(
            cpu=", ".join(filter(None, (found.get("ro.product.model"), chip))),
            cores=int(cores) if cores.strip().isdigit() else None,
            architecture=self._abi,
            system=f"Android {found.get('ro.build.version.release', '')}".strip(),
            governor=None if status else ", ".join(sorted(set(governors.split()))),
            emulated="1" in (found.get("ro.kernel.qemu"), found.get("ro.boot.qemu")),
        )
        missing = {"onnx": "benchmark_model runs .tflite files only. Bench that format here."}
        return Readiness(machine, self._heat()[0], {"tflite": "benchmark_model"}, missing)

    def trial(
        self, workload: Workload, threads: int, seconds: float, runs: int, outputs: bool
    ) -> Trial:
        flags = ["--report_peak_memory_footprint=true", *["--output_filepath=outputs"] * outputs]
        log = self._benchmark(workload, threads, seconds, runs, flags)
        saved = None
        if outputs:
            # LiteRT's benchmark_model ignores the flag and saves nothing.
            status, text = self._adb.shell(f"cd {self._folder} && base64 outputs && rm outputs")
            saved = None if status else base64.b64decode(text)
        trial = benchmark_model.read_trial(log, saved)
        celsius, throttled = self._heat()
        return replace(
            trial, windows=[replace(trial.windows[0], celsius=celsius, throttled=throttled)]
        )

    def sustain(self, workload: Workload, threads: int, seconds: float) -> Iterator[Window]:
        end = time.monotonic() + seconds
        while (remaining := end - time.monotonic()) > 0:
            step = min(remaining, SUSTAINED_STEP_SECONDS)
            yield from self.trial(workload, threads, step, 1, outputs=False).windows

    def time_frame(self, workload: Workload, threads: int, seconds: float, runs: int) -> Frame:
        raise JobError("benchmark_model times the model alone.")

    def profile(self, workload: Workload, threads: int) -> list[OperatorTime]:
        # Each of the two programs knows one of these flags, and only warns of the other.
        flags = ["--enable_op_profiling=true", "--use_profiler=true"]
        rows = parse_summary(self._benchmark(workload, threads, 0, PROFILED_RUNS, flags))
        if not rows:
            raise JobError("benchmark_model printed none.")
        return [OperatorTime(**row) for row in rows]

    def interrupt(self) -> None:
        self._interrupted = True
        self._adb.interrupt()

    def close(self) -> None:
        if self._folder:
            self._adb.remove(self._folder)

    def _heat(self) -> tuple[float | None, list[str]]:
        """The hottest CPU sensor, or else the battery's, and Android's own verdict."""
        _, text = self._adb.shell("dumpsys thermalservice; dumpsys battery")
        current = text.rpartition("Current temperatures from HAL")[2]
        readings = [float(value) for value in re.findall(r"mValue=([\d.]+), mType=0\b", current)]
        battery = [int(tenths) / 10 for tenths in re.findall(r"^\s*temperature: (\d+)", text, re.M)]
        status = re.search(r"Thermal Status: ([1-6])", text)
        throttled = [f"{THERMAL_STATES[int(status[1]) - 1]} thermal status"] if status else []
        return max(readings or battery, default=None), throttled

    def _install(self) -> None:
        program = self._program or benchmark_model.download(self._abi, self._timeout)
        self._folder = f"{SCRATCH}/edgekit-{secrets.token_hex(6)}"
        # A cable pulled between two commands leaves a folder that only a later run can remove.
        pattern = "edgekit-" + "[0-9a-f]" * 12
        stale = f"find {SCRATCH} -maxdepth 1 -name '{pattern}' -mmin +{STALE_MINUTES}"
        status, text = self._adb.shell(f"rm -rf $({stale}); mkdir {self._folder}")
        try:
            if status:
                raise JobError(f"The phone could not store it: {text.strip()}.")
            self._adb.push(program, f"{self._folder}/benchmark_model")
        except JobError as error:
            raise DeviceError(f"Cannot send benchmark_model. {error}") from error
        self._adb.shell(f"chmod 755 {self._folder}/benchmark_model")

    def _stage(self, workload: Workload) -> list[str]:
        """Send the file and its inputs under names of ours, and return the flags for them."""
        if workload not in self._staged:
            stem = f"m{len(self._staged)}"
            self._adb.push(workload.contents.path, f"{self._folder}/{stem}.tflite")
            # benchmark_model goes by the inputs' order, and only warns of other names.
            names = [f"{stem}_input{index}" for index in range(len(workload.inputs))]
            with tempfile.TemporaryDirectory() as folder:
                for name, value in zip(names, workload.inputs, strict=True):
                    Path(folder, name).write_bytes(value.tobytes())
                    self._adb.push(Path(folder, name), f"{self._folder}/{name}")
            shapes = (",".join(map(str, value.shape)) for value in workload.inputs)
            self._staged[workload] = [
                f"--graph={stem}.tflite",
                f"--input_layer={','.join(names)}",
                f"--input_layer_shape={':'.join(shapes)}",
                f"--input_layer_value_files={','.join(f'{name}:{name}' for name in names)}",
            ]
        return self._staged[workload]

    def _benchmark(
        self, workload: Workload, threads: int, seconds: float, runs: int, extra: list[str]
    ) -> str:
        if self._interrupted:
            raise DeviceError("Interrupted.")
        if not self._folder:
            self._install()
        limit = math.ceil(self._timeout + seconds)
        flags = [
            *self._stage(workload),
            f"--num_threads={threads}",
            "--use_xnnpack=true",
            f"--warmup_min_secs={WARM_UP_SECONDS if seconds else 0}",
            f"--num_runs={runs}",
            f"--min_secs={seconds:.3f}",
            f"--max_secs={limit}",
            *extra,
        ]
        start = time.monotonic()
        status, log = self._adb.shell(
            # adbd hangs up on its shell when the cable is pulled.
            f"cd {self._folder} && touch . || exit; trap 'kill $!; rm -rf {self._folder}' HUP; "
            f"timeout -s KILL {limit} ./benchmark_model {' '.join(flags)} & wait $!",
            seconds=limit - self._timeout,
        )
        if status and time.monotonic() - start >= limit:
            raise JobError(
                f"It was stopped after {limit} s without a result. "
                "If the model is that slow, raise --timeout."
            )
        if status in NOT_EXECUTABLE:
            raise DeviceError(
                f"benchmark_model does not start on it. Name a build for {self._abi} with "
                "--benchmark-model."
            )
        if status > SIGNALLED:
            raise JobError(
                f"The runtime crashed (signal {status - SIGNALLED}). Check that the file is whole "
                "and fits in memory, or try a newer benchmark_model."
            )
        if status:
            cause = re.search(r"^ERROR: (.*)", log, re.MULTILINE)
            said = cause[1] if cause else log.strip()[-200:]
            raise JobError(f"benchmark_model failed: {said.rstrip('.')}.")
        return log
