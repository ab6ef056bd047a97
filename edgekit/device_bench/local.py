"""Measuring with the agent on this computer. A board over ssh differs only in how it is reached."""

import base64
import io
import os
import shlex
import statistics
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

import edgekit
from edgekit.device_bench.agent import Message
from edgekit.device_bench.device import (
    PROFILED_RUNS,
    WARM_UP_SECONDS,
    DeviceError,
    JobError,
    Readiness,
    Trial,
    Window,
)
from edgekit.device_bench.link import BOOTSTRAP, Link
from edgekit.device_bench.results import Frame, Machine, OperatorTime
from edgekit.device_bench.throttling import throttling
from edgekit.device_bench.workload import Workload


class LocalDevice:
    name = "cpu"

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.python = sys.executable
        self._link: Link | None = None
        self._interrupted = False
        self._sensors: Message = {}
        self._staged: dict[Workload, Message] = {}
        self._version: list[int] = []
        self._library = ""
        self._uploads = 0

    def command(self) -> list[str]:
        return [self.python, "-c", BOOTSTRAP]

    def deliver(self, file: Path, companions: tuple[str, ...] = ()) -> str:
        """Where the agent finds `file`, with its companions beside it."""
        return os.path.abspath(file)

    def ask(self, action: str, **arguments: Any) -> Message:
        if self._link is None or self._interrupted:
            raise DeviceError("Interrupted.")
        return self._link.ask(action, **arguments)

    def connect(self) -> Readiness:
        self._link = Link(self.command(), self.timeout)
        self._link.greet(self.python)
        found = self.ask("describe")
        if "error" in found:
            raise DeviceError(f"It could not describe itself: {found['error']}.")
        self._sensors, self._version = found["sensors"], found["python"]
        machine = Machine(**found["machine"])
        runtimes = {
            file_format: name.replace("_", "-")
            for file_format, name in found["runtimes"].items()
            if name and found["numpy"]
        }
        # ai-edge-litert has no 32-bit build, and the last tflite-runtime predates numpy 2.
        narrow = machine.architecture.startswith("armv")
        packages = {
            "tflite": "tflite-runtime 'numpy<2'" if narrow else "ai-edge-litert numpy",
            "onnx": "onnxruntime numpy",
        }
        missing = {
            file_format: f"Its Python cannot run .{file_format} files. {self._install_hint(names)}"
            for file_format, names in packages.items()
            if file_format not in runtimes
        }
        return Readiness(machine, self._sensors["celsius"], runtimes, missing)

    def trial(
        self, workload: Workload, threads: int, seconds: float, runs: int, outputs: bool
    ) -> Trial:
        *windows, end = self._run(workload, threads, seconds=seconds, runs=runs, outputs=outputs)
        return Trial(
            windows=[self._window(reply) for reply in windows],
            runtime=end["runtime"],
            load_ms=end["load_ms"],
            model_memory_bytes=end["model_memory_bytes"],
            process_memory_bytes=end["process_memory_bytes"],
            outputs=base64.b64decode(end["outputs"]) if outputs else None,
            output_types=end["output_types"],
        )

    def sustain(self, workload: Workload, threads: int, seconds: float) -> Iterator[Window]:
        replies = self._run(workload, threads, seconds=seconds, runs=1, outputs=False)
        return (self._window(reply) for reply in replies if "window" in reply)

    def time_frame(self, workload: Workload, threads: int, seconds: float, runs: int) -> Frame:
        assert workload.photo and workload.contents.info
        if self._version < [3, 11]:
            raise JobError("That needs Python 3.11 or newer on the board. Name one with --python.")
        photo, info = self.deliver(workload.photo), workload.contents.info.to_json()
        return Frame(
            **self._extend(
                "frame", workload, threads, seconds=seconds, runs=runs, photo=photo, info=info
            )
        )

    def profile(self, workload: Workload, threads: int) -> list[OperatorTime]:
        names = [port.name for port in workload.contents.inputs]
        reply = self._extend("profiling", workload, threads, runs=PROFILED_RUNS, input_names=names)
        return [OperatorTime(**row) for row in reply["operators"]]

    def interrupt(self) -> None:
        self._interrupted = True
        if self._link:
            self._link.hang_up()

    def close(self) -> None:
        if self._link:
            self._link.close()

    def new_folder(self) -> str:
        self._uploads += 1
        return str(self._uploads)

    def upload(self, name: str, content: IO[bytes]) -> str:
        assert self._link
        reply = self._link.upload(name, content)
        if "error" in reply:
            raise JobError(
                f"The device could not store it: {reply['error']}. "
                "Free some space in its temporary folder."
            )
        return reply["path"]

    def _install_hint(self, packages: str) -> str:
        return f"Run: {shlex.quote(Path(self.python).name)} -m pip install {packages}"

    def _stage(self, workload: Workload) -> Message:
        if workload not in self._staged:
            contents = workload.contents
            model, inputs = self.deliver(contents.path, contents.companions), []
            for value in workload.inputs:
                stored = io.BytesIO()
                np.save(stored, value)
                stored.seek(0)
                inputs.append(self.upload(f"{self.new_folder()}/input.npy", stored))
            self._staged[workload] = {"format": contents.format, "model": model, "inputs": inputs}
        return self._staged[workload]

    def _extend(self, module: str, workload: Workload, threads: int, **job: Any) -> Message:
        """Run a job that needs more of edgekit than the agent, from a zip of its source."""
        self._library = self._library or self.upload("edgekit.zip", _zip_source())
        extension = f"edgekit.device_bench.{module}"
        return next(self._run(workload, threads, extension=extension, library=self._library, **job))

    def _run(self, workload: Workload, threads: int, **job: Any) -> Iterator[Message]:
        """Yield each window of a job, and then its result."""
        job |= self._stage(workload) | {"threads": threads, "warm_up_seconds": WARM_UP_SECONDS}
        self._raise_failure(self.ask("start", job=job))
        while True:
            reply = self.ask("next")
            self._raise_failure(reply)
            yield reply
            if "window" not in reply:
                return

    def _raise_failure(self, reply: Message) -> None:
        if "hung" in reply:
            raise JobError(
                f"It was stopped after {self.timeout:g} s without a result. "
                "If the model is that slow, raise --timeout."
            )
        if "crashed" in reply:
            raise JobError(
                f"The runtime crashed ({reply['crashed']}). Check that the file is whole "
                "and fits in memory, or try a newer runtime."
            )
        if any(f"No module named '{name}'" == reply.get("error") for name in ("cv2", "PIL")):
            hint = self._install_hint("opencv-python-headless pillow")
            raise JobError(f"Decoding and resizing need OpenCV and Pillow. {hint}")
        if "error" in reply:
            raise JobError(f"The runtime failed: {reply['error'].rstrip('.')}.")

    def _window(self, reply: Message) -> Window:
        before, self._sensors = self._sensors, reply["sensors"]
        return Window(
            median_ms=statistics.median(reply["window"]["samples_ms"]),
            celsius=self._sensors["celsius"],
            throttled=throttling(before, self._sensors),
            **reply["window"],
        )


def _zip_source() -> io.BytesIO:
    package, stored = Path(edgekit.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(stored, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in package.rglob("*.py"):
            archive.writestr(path.relative_to(package.parent).as_posix(), path.read_bytes())
    stored.seek(0)
    return stored
