"""Export public architectures in float, and compare with PyTorch and with litert-torch.

    python benchmarks/zoo.py [--peer] [SOURCE...]

Without sources it takes ../shared/cases/zoo.txt and FURTHER. It resumes where it stopped.
"""

import argparse
import json
import time

import subjects
from side_by_side import SHARED, WORK, build_peer_files, latencies

import edgekit
from edgekit.runtimes.session import open_session

FURTHER = [
    *(f"timm:{name}" for name in ("coat_lite_tiny", "xcit_nano_12_p16_224", "pit_ti_224")),
    *(f"timm:{name}" for name in ("resnest14d", "eca_resnet33ts", "nf_regnet_b0", "dla46_c")),
    *(f"timm:{name}" for name in ("pvt_v2_b0", "inception_next_atto", "maxvit_rmlp_pico_rw_256")),
    *(f"timm:{name}" for name in ("skresnet18", "crossvit_tiny_240", "hrnet_w18_small")),
    *(f"torchvision:{name}" for name in ("googlenet", "mnasnet0_5")),
]


def export(source, folder):
    name = subjects.file_stem(source)
    record = folder / f"{name}.json"
    if not record.exists():
        model, shape = subjects.seeded(source)
        started = time.perf_counter(), time.process_time()
        # The task "raw" keeps the logits, and the check is on those.
        result = edgekit.export(
            model, input_shape=shape, mean=0.45, std=0.25, out=folder, name=name
        )
        figures = {
            "seconds": time.perf_counter() - started[0],
            "cpu_seconds": time.process_time() - started[1],
            "error": max(file.error for file in result.files),
        }
        record.write_text(json.dumps(figures))
    return json.loads(record.read_text())


def compare(name, folder):
    ours, theirs = folder / f"{name}.tflite", folder / f"{name}-litert-float.tflite"
    record = json.loads(theirs.with_suffix(".tflite.json").read_text())
    if "error" in record:
        return ["fails", "", "", ""]
    our_ms, their_ms = latencies([ours, theirs], seconds_each=1.0)
    return [
        f"{record['cpu_seconds']:.1f}",
        *(f"{n:.2f}" for n in (our_ms, their_ms, their_ms / our_ms)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--peer", action="store_true", help="compare with litert-torch")
    parser.add_argument("--peer-python", help="an environment that already has the peers")
    options = parser.parse_args()
    sources = options.sources or (SHARED / "cases/zoo.txt").read_text().split() + FURTHER
    folder = WORK / "zoo"
    folder.mkdir(parents=True, exist_ok=True)
    header = ["Model", "Error", "Partitions", "Export, CPU s"]
    if options.peer:
        missing = [s for s in sources if not list(folder.glob(f"{subjects.file_stem(s)}-*.json"))]
        build_peer_files(options.peer_python, "float", folder, missing)
        header += ["litert-torch, CPU s", "Ours, ms", "litert-torch, ms", "Speed-up"]
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    failures = 0
    for source in sources:
        name = subjects.file_stem(source)
        try:
            figures = export(source, folder)
        except Exception as error:
            print(f"| {name} | failed: {error!r} |", flush=True)
            failures += 1
            continue
        partitions, _ = open_session(folder / f"{name}.tflite").delegation()
        row = [name, f"{figures['error']:.0e}", str(partitions), f"{figures['cpu_seconds']:.1f}"]
        print(
            "|", " | ".join(row + (compare(name, folder) if options.peer else [])), "|", flush=True
        )
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
