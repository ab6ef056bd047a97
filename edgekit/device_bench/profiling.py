"""Where a model's time goes, by operator. `measure` runs in the agent's worker."""

from __future__ import annotations

import ctypes
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from edgekit.device_bench.agent import Message, onnx_session, sample

SUMMARY_ROW = re.compile(r"^\s*(\S.*?)\s+(\d+)\s+[\d.]+\s+([\d.]+)%\s+[\d.]+%", re.MULTILINE)
CPU_ACCELERATOR = 1
LOCK_FOR_WRITING = 1


def measure(runtime: Any, job: Message, inputs: list[Any]) -> Message:
    profile = _profile_onnx if job["format"] == "onnx" else _profile_tflite
    return {"operators": profile(runtime, job, inputs)}


def parse_summary(report: str) -> list[Message]:
    """The last table by node type that LiteRT or benchmark_model printed."""
    _, found, table = report.rpartition("Summary by node type")
    rows = SUMMARY_ROW.findall(table.split("\n\n")[0] if found else "")
    return [
        {"operator": name.removeprefix("Delegate/"), "count": int(n), "share": float(percent) / 100}
        for name, n, percent in rows
    ]


def _profile_onnx(runtime: Any, job: Message, inputs: list[Any]) -> list[Message]:
    session = onnx_session(runtime, job, profile_prefix=job["library"])
    feed = dict(zip(job["input_names"], inputs))
    sample(lambda: session.run(None, feed), 0, 1 + job["runs"])
    trace = Path(session.end_profiling())
    events = json.loads(trace.read_bytes())
    trace.unlink()
    first_run = next(event for event in events if event["name"] == "model_run")
    nodes: dict[str, set[str]] = defaultdict(set)
    spent: dict[str, float] = defaultdict(float)
    for event in events:
        if (
            event["name"].endswith("_kernel_time")
            and event["ts"] > first_run["ts"] + first_run["dur"]
        ):
            nodes[event["args"]["op_name"]].add(event["name"])
            spent[event["args"]["op_name"]] += event["dur"]
    total = sum(spent.values()) or 1
    return [
        {"operator": name, "count": len(nodes[name]), "share": spent[name] / total}
        for name in sorted(spent, key=lambda name: -spent[name])
    ]


class _LiteRT:
    """LiteRT's C library. Its Python wrapper leaves out the profiler."""

    def __init__(self, runtime: Any) -> None:
        folder = Path(runtime.__file__).parent
        found = [path for path in folder.glob("libLiteRt.*") if path.suffix != ".lib"]
        if not found:
            raise RuntimeError("it has no profiler, unlike ai-edge-litert 2")
        self._library = ctypes.CDLL(str(found[0]))

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"LiteRt{name}")(*arguments):
            raise RuntimeError(f"LiteRt{name} failed with status {status}")

    def get(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        """Call a function that returns a handle or a size through its last argument."""
        result = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(result))
        return result


def _profile_tflite(runtime: Any, job: Message, inputs: list[Any]) -> list[Message]:
    api, first = _LiteRT(runtime), ctypes.c_size_t(0)
    environment = api.get("CreateEnvironment", 0, None)
    model = api.get("CreateModelFromFile", environment, job["model"].encode())
    options = api.get("CreateOptions")
    api.call("SetOptionsHardwareAccelerators", options, CPU_ACCELERATOR)
    settings = {
        b"runtime_options_string": b"enable_profiling = true\n",
        b"xnnpack": b"num_threads = %d\n" % job["threads"],
    }
    keep = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    for identifier, toml in settings.items():
        api.call(
            "AddOpaqueOptions", options, api.get("CreateOpaqueOptions", identifier, toml, keep)
        )
    compiled = api.get("CreateCompiledModel", environment, model, options)
    signature = api.get("GetModelSignature", model, first)
    values = dict(zip(job["input_names"], inputs))

    def buffers(side: str) -> tuple[ctypes.c_size_t, Any]:
        count = api.get(f"GetNumSignature{side}s", signature).value or 0
        handles = (ctypes.c_void_p * count)()
        for index in range(count):
            position = ctypes.c_size_t(index)
            tensor = api.get(f"GetSignature{side}TensorByIndex", signature, position)
            kind = ctypes.create_string_buffer(256)
            api.call("GetRankedTensorType", tensor, kind)
            needs = api.get(f"GetCompiledModel{side}BufferRequirements", compiled, first, position)
            buffer = api.get("CreateManagedTensorBufferFromRequirements", environment, kind, needs)
            handles[index] = buffer
            if side == "Input":
                name = ctypes.string_at(api.get("GetTensorName", tensor)).decode()
                _fill(api, buffer, values[name].tobytes())
        return ctypes.c_size_t(count), handles

    arguments = (compiled, first, *buffers("Input"), *buffers("Output"))
    api.call("RunCompiledModel", *arguments)
    profiler = api.get("CompiledModelGetProfiler", compiled)
    api.call("StartProfiler", profiler)
    sample(lambda: api.call("RunCompiledModel", *arguments), 0, job["runs"])
    summary = ctypes.string_at(api.get("GetProfileSummary", profiler, compiled))
    return parse_summary(summary.decode())


def _fill(api: _LiteRT, buffer: ctypes.c_void_p, content: bytes) -> None:
    if api.get("GetTensorBufferPackedSize", buffer).value != len(content):
        raise RuntimeError("it needs a file whose input sizes are fixed")
    address = ctypes.c_void_p()
    api.call("LockTensorBuffer", buffer, ctypes.byref(address), LOCK_FOR_WRITING)
    ctypes.memmove(address, content, len(content))
    api.call("UnlockTensorBuffer", buffer)
