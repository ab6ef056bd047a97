"""The measuring part. One file that needs Python 3.9, numpy and a runtime, and nothing on disk.

The host pipes this source into a Python, here or over ssh, and then sends one JSON request a line.
That process supervises: it stores uploads, reads the sensors, and starts a fresh worker from the
same source for each job, so that no model sees another's memory and a crash ends only its own job.
"""

from __future__ import annotations

import base64
import contextlib
import faulthandler
import glob
import importlib
import importlib.util
import json
import os
import platform
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any

Message = dict[str, Any]
# Login scripts and runtimes print too, so replies carry a mark.
MARK = b"@edgekit "
RUNTIMES = {"tflite": ("ai_edge_litert", "tflite_runtime"), "onnx": ("onnxruntime",)}
WINDOW_SECONDS = 1.0
KEPT_SAMPLES = 1000
FATAL_ONLY = 4


def send(message: Message) -> None:
    sys.stdout.buffer.write(b"\n" + MARK + json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()


def pump(stream: IO[bytes], replies: queue.Queue[Message | None]) -> None:
    """Queue the marked lines of `stream`, and None when it ends."""
    for line in stream:
        if line.startswith(MARK) and line.endswith(b"\n"):
            replies.put(json.loads(line[len(MARK) :]))
    replies.put(None)


# The machine and its state


def read(path: str) -> str:
    """A /proc or /sys file, or nothing on a system that lacks it."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip("\0 \n")
    except OSError:
        return ""


def read_all(pattern: str) -> list[str]:
    return [text for text in map(read, sorted(glob.glob(pattern))) if text]


def fields(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def output_of(*command: str) -> str:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def cpu_name() -> str:
    if sys.platform == "darwin":
        return output_of("sysctl", "-n", "machdep.cpu.brand_string")
    cpu = fields(read("/proc/cpuinfo"))
    arm_part = "CPU part" in cpu and f"Arm part {cpu['CPU part']}"
    name = read("/proc/device-tree/model") or cpu.get("model name") or arm_part
    return name or platform.processor() or platform.machine()


def find_runtime(file_format: str) -> str | None:
    return next((name for name in RUNTIMES[file_format] if importlib.util.find_spec(name)), None)


def describe_machine() -> Message:
    governors = read_all("/sys/devices/system/cpu/cpufreq/policy*/scaling_governor")
    # qemu-user disguises /proc/self/maps, but not the same file under the thread's name.
    mapped = read("/proc/thread-self/maps")
    return {
        "cpu": cpu_name(),
        "cores": os.cpu_count(),
        "architecture": platform.machine(),
        "system": f"{platform.system()} {platform.release()}",
        "governor": ", ".join(sorted(set(governors))) or None,
        "emulated": "/qemu-" in mapped or "/rosetta" in mapped,
    }


def read_sensors() -> Message:
    temperatures = [int(text) for text in read_all("/sys/class/thermal/thermal_zone*/temp")]
    events = read_all("/sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count")
    firmware = output_of("vcgencmd", "get_throttled").partition("throttled=")[2]
    return {
        "celsius": max(temperatures) / 1000 if temperatures else None,
        "pi_flags": int(firmware, 16) if firmware else 0,
        "throttle_events": sum(map(int, events)),
        "clock_capped": any(
            "cpufreq" in read(f"{cooler}/type") and read(f"{cooler}/cur_state") not in ("", "0")
            for cooler in glob.glob("/sys/class/thermal/cooling_device*")
        ),
    }


def busy_seconds() -> tuple[float, int]:
    """How long the cores that this process may use have been busy or stolen, and their number."""
    if sys.platform != "linux":
        return 0.0, 1
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [row for row in map(str.split, read("/proc/stat").splitlines()) if row[0] in ours]
    # The columns left out are idle time and waits for the disk.
    ticks = sum(int(count) for row in rows for count in row[1:4] + row[6:9])
    return ticks / os.sysconf("SC_CLK_TCK"), len(ours)


def peak_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        # PROCESS_MEMORY_COUNTERS: two DWORDs, then PeakWorkingSetSize and seven more sizes.
        counters = (ctypes.c_size_t * 9)()
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss would start from the parent's peak.
    return int(fields(read("/proc/self/status"))["VmHWM"].split()[0]) * 1024


# The worker


def load_tflite(runtime: Any, job: Message, inputs: list[Any]) -> Callable[[list[Any]], list[Any]]:
    # LiteRT cannot open every path that Python can.
    with open(job["model"], "rb") as file:
        content = file.read()
    interpreter = runtime.interpreter.Interpreter(model_content=content, num_threads=job["threads"])
    for detail, value in zip(interpreter.get_input_details(), inputs):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    sources = [detail["index"] for detail in interpreter.get_input_details()]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def run(values: list[Any]) -> list[Any]:
        for index, value in zip(sources, values):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def onnx_session(runtime: Any, job: Message, profile_prefix: str = "") -> Any:
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    options.log_severity_level = FATAL_ONLY
    options.enable_profiling = bool(profile_prefix)
    options.profile_file_prefix = profile_prefix
    return runtime.InferenceSession(job["model"], options, ["CPUExecutionProvider"])


def load_onnx(runtime: Any, job: Message, inputs: list[Any]) -> Callable[[list[Any]], list[Any]]:
    session = onnx_session(runtime, job)
    names = [argument.name for argument in session.get_inputs()]
    return lambda values: session.run(None, dict(zip(names, values)))


def sample(step: Callable[[], Any], seconds: float, min_runs: int) -> Message:
    """Time `step` again and again, and say how much of the machine others took meanwhile."""
    samples: list[float] = []
    (busy_before, cores), own_before = busy_seconds(), time.process_time()
    start = now = time.perf_counter()
    while now - start < seconds or len(samples) < min_runs:
        before = time.perf_counter()
        step()
        now = time.perf_counter()
        samples.append(now - before)
    own, elapsed = time.process_time() - own_before, now - start
    waited = 1 - own / elapsed
    taken = (busy_seconds()[0] - busy_before - own) / elapsed / cores
    stride = -(-len(samples) // KEPT_SAMPLES)
    return {
        "runs": len(samples),
        "samples_ms": [round(value * 1000, 5) for value in samples[::stride]],
        "load": round(min(max(waited, taken, 0), 1), 3),
    }


def work(job: Message) -> Message:
    # Ends this process should it hang after its supervisor has gone.
    faulthandler.dump_traceback_later(2 * job["patience"], exit=True)
    import numpy

    name = find_runtime(job["format"])
    runtime = importlib.import_module(str(name))
    if job["format"] == "tflite":
        importlib.import_module(f"{name}.interpreter")
    inputs = [numpy.load(path) for path in job["inputs"]]
    if "extension" in job:
        sys.path.insert(0, job["library"])
        return importlib.import_module(job["extension"]).measure(runtime, job, inputs)

    bare, start = peak_memory(), time.perf_counter()
    run = LOADERS[job["format"]](runtime, job, inputs)
    load_ms = (time.perf_counter() - start) * 1000
    # ONNX Runtime settles its memory on the second run.
    run(inputs)
    outputs = run(inputs)
    peak = peak_memory()
    remaining = job["seconds"]
    if remaining:
        sample(lambda: run(inputs), job["warm_up_seconds"], 1)
    while remaining > 0:
        faulthandler.dump_traceback_later(2 * job["patience"], exit=True)
        start = time.perf_counter()
        send({"window": sample(lambda: run(inputs), min(remaining, WINDOW_SECONDS), job["runs"])})
        remaining -= time.perf_counter() - start
    arrays = [value for value in outputs if isinstance(value, numpy.ndarray) and job["outputs"]]
    return {
        "runtime": f"{name} {runtime.__version__}".replace("_", "-"),
        "load_ms": load_ms,
        "model_memory_bytes": peak - bare,
        "process_memory_bytes": peak,
        "outputs": base64.b64encode(b"".join(value.tobytes() for value in arrays)).decode(),
        "output_types": [(value.dtype.name, value.size) for value in arrays],
    }


LOADERS = {"tflite": load_tflite, "onnx": load_onnx}


# The supervisor


class Supervisor:
    """Each public method answers the request of its name."""

    def __init__(self, hello: Message) -> None:
        self.command, self.source = hello["command"], hello["source"]
        self.patience = hello["patience"]
        self.folder = ""
        self.worker: subprocess.Popen[bytes] | None = None
        self.replies: queue.Queue[Message | None] = queue.Queue()

    def describe(self) -> Message:
        return {
            "machine": describe_machine(),
            "sensors": read_sensors(),
            "python": sys.version_info[:2],
            "numpy": importlib.util.find_spec("numpy") is not None,
            "runtimes": {file_format: find_runtime(file_format) for file_format in RUNTIMES},
        }

    def append(self, name: str, content: str) -> Message:
        self.folder = self.folder or tempfile.mkdtemp(prefix="edgekit-")
        path = os.path.join(self.folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with open(path, "ab") as file:
                file.write(base64.b64decode(content))
        except OSError:
            # The files after this one may still fit.
            with contextlib.suppress(OSError):
                os.remove(path)
            raise
        return {"path": path}

    def start(self, job: Message) -> Message:
        self.end_worker()
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        self.worker = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **quiet}
        )
        assert self.worker.stdin
        with self.worker.stdin as requests:
            for line in (self.source, {"job": {**job, "patience": self.patience}}):
                requests.write(json.dumps(line).encode() + b"\n")
        self.replies = queue.Queue()
        threading.Thread(target=pump, args=(self.worker.stdout, self.replies), daemon=True).start()
        return {}

    def next(self) -> Message:
        assert self.worker
        try:
            reply = self.replies.get(timeout=self.patience)
        except queue.Empty:
            self.end_worker()
            return {"hung": True}
        if reply is None:
            status = self.worker.wait()
            return {"crashed": signal.strsignal(-status) if status < 0 else f"exit {status}"}
        if "window" not in reply:
            self.end_worker()
            return reply
        return {**reply, "sensors": read_sensors()}

    def end_worker(self) -> None:
        if self.worker:
            self.worker.kill()
            self.worker.wait()

    def listen(self, requests: queue.Queue[bytes]) -> None:
        for line in sys.stdin.buffer:
            requests.put(line)
        requests.put(b"")
        self.replies.put({})

    def serve(self) -> None:
        for name in ("SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), signal.default_int_handler)
        requests: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=self.listen, args=(requests,), daemon=True).start()
        try:
            # A dropped connection may never close, so silence ends the session too.
            while line := requests.get(timeout=2 * self.patience):
                request = json.loads(line)
                send(attempt(getattr(self, request.pop("do")), request))
        finally:
            self.end_worker()
            shutil.rmtree(self.folder, ignore_errors=True)
            # Python would abort at exit over the thread that still reads stdin.
            os._exit(0)


def attempt(action: Callable[..., Message], arguments: Message) -> Message:
    try:
        return action(**arguments)
    except Exception as error:
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return {"error": " ".join(text.split())[:400]}


if __name__ == "__main__":
    first = json.loads(sys.stdin.buffer.readline())
    if "job" in first:
        send(attempt(work, first))
    else:
        Supervisor(first).serve()
