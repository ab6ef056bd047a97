"""A stand-in for Google's benchmark_model. It really runs the model, with LiteRT.

It takes the flags and prints the lines that tflite/tools/benchmark and litert/tools do. The file
/data/behaviour chooses between the two programs, or makes it misbehave.
"""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

COMMON = {"graph", "num_threads", "num_runs", "min_secs", "max_secs", "warmup_min_secs"}
COMMON |= {"report_peak_memory_footprint"}
CLASSIC = {"use_xnnpack", "enable_op_profiling", "output_filepath", "input_layer"}
CLASSIC |= {"input_layer_shape", "input_layer_value_files"}


def log(text, level="INFO"):
    print(f"{level}: {text}", flush=True)


def mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(interpreter, inputs, runs, seconds):
    times, end = [], time.monotonic() + seconds
    while len(times) < runs or time.monotonic() < end:
        for index, value in inputs.items():
            interpreter.set_tensor(index, value)
        start = time.perf_counter()
        interpreter.invoke()
        times.append(round((time.perf_counter() - start) * 1e6))
    line = f"count={len(times)} curr={times[-1]}" + "(all same)" * (len(times) > 1)
    if min(times) < max(times):
        line = (
            f"count={len(times)} first={times[0]} curr={times[-1]} min={min(times)} "
            f"max={max(times)} avg={np.mean(times):g} std={int(np.std(times))}"
        )
    p5, median, p95 = (sorted(times)[len(times) * share // 100] for share in (5, 50, 95))
    log(f"{line} p5={p5} median={median} p95={p95}\n")
    return median


def main():
    behaviour = Path("/data/behaviour").read_text()
    given = dict(argument.removeprefix("--").split("=", 1) for argument in sys.argv[1:])
    known = COMMON | ({"use_profiler"} if behaviour == "litert" else CLASSIC)
    flags = {name: value for name, value in given.items() if name in known}
    if unknown := given.keys() - known:
        log(f"Unconsumed cmdline flags: {' '.join(unknown)}", "WARN")
    Path("/data/started").touch()
    if behaviour == "hang":
        time.sleep(600)
    if behaviour == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)

    bare, start = mebibytes(), time.perf_counter()
    interpreter = Interpreter(flags["graph"], num_threads=int(flags["num_threads"]))
    interpreter.allocate_tensors()
    log(f"Initialized session in {(time.perf_counter() - start) * 1000:g}ms.")
    inputs = {}
    if "input_layer" in flags:
        files = dict(pair.split(":") for pair in flags["input_layer_value_files"].split(","))
        layers = (flags["input_layer"].split(","), flags["input_layer_shape"].split(":"))
        for detail, name, shape in zip(interpreter.get_input_details(), *layers, strict=True):
            value = np.fromfile(files[name], detail["dtype"])
            inputs[detail["index"]] = value.reshape([int(size) for size in shape.split(",")])
    run(interpreter, inputs, 1, float(flags["warmup_min_secs"]))
    median = run(interpreter, inputs, int(flags["num_runs"]), float(flags["min_secs"]))
    with open("/data/medians", "a") as record:
        print(median, file=record)

    if behaviour == "litert":
        log("[benchmark_litert_model.h:81] \n========== BENCHMARK RESULTS ==========")
        log(f"[benchmark_litert_model.h:82] Overall footprint:    {mebibytes() - bare:.2f} MB")
        log(f"[benchmark_litert_model.h:83] Peak memory:          {mebibytes():.2f} MB")
    else:
        added = mebibytes() - bare
        log(f"Memory footprint delta from the start of the tool (MB): init=1 overall={added:g}")
        log(f"Overall peak memory footprint (MB) via periodic monitoring: {mebibytes():g}")
    if flags.keys() & {"enable_op_profiling", "use_profiler"}:
        for name in ("AllocateTensors", "Convolution (NHWC, F32) IGEMM"):
            print(f"{'=' * 30} Summary by node type {'=' * 30}\n\t[Node type]\t[count]\t[avg ms]")
            print(f"\t{name:>40}\t  1\t {median / 1000:.3f}\t 100.000%\t 100.000%\t 0.000\t 1\n")
            print(f"Timings (microseconds): count=1 curr={median}\nMemory (bytes): count=0")
    if "output_filepath" in flags:
        outputs = [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]
        step = -1 if behaviour == "wrong" else 1
        Path(flags["output_filepath"]).write_bytes(
            b"".join(o[..., ::step].tobytes() for o in outputs)
        )


main()
