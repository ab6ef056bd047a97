"""Build every peer's files and ours, and measure accuracy and latency side by side.

    python benchmarks/peers.py [--voc-trainval DIR --voc-test DIR] [SOURCE...]

It prints the tables of docs/benchmarks.md and draws its plot. Files and scores that exist in
benchmarks/work/peers are kept; latency is always measured anew, all in one run.
"""

import argparse
import hashlib
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import subjects
from matplotlib.figure import Figure
from side_by_side import HERE, SHARED, WORK, build_peer_files, latencies
from sklearn.metrics import f1_score

import edgekit
from edgekit.data.annotations.reading import read_annotations
from edgekit.data.average_precision import average_precision
from edgekit.data.detections import Detections, Limits, detect
from edgekit.data.images import find_images, read_image
from edgekit.data.label_matching import match_labels
from edgekit.data.labelled import read_labelled
from edgekit.data.preprocessing import fit_image, normalise
from edgekit.networks.loading import load_source
from edgekit.pipeline.calibration_data import choose_photos
from edgekit.pipeline.closeness import CHANGED_ANSWERS_PER_POINT, Judge
from edgekit.runtimes.contents import read_contents
from edgekit.runtimes.session import open_session

IMAGENET_MODELS = [
    "timm:resnet18.a1_in1k",
    "timm:mobilenetv2_100.ra_in1k",
    "timm:mobilenetv3_large_100.ra_in1k",
    "timm:mobilenetv3_small_100.lamb_in1k",
    "timm:efficientnet_b0.ra_in1k",
    "timm:convnext_atto.d2_in1k",
]
DATA = SHARED / "data"
FOLDER = WORK / "peers"
PEER_CALIBRATION_IMAGES = 128
VOC_IMAGES = 1000
PEERS = {
    "tflite": ["litert-float", "litert-static", "litert-minmax", "litert-dynamic"],
    "onnx": ["ort-float", "ort-static", "nncf"],
}


class Subject:
    def __init__(self, source, options):
        self.source, self.name = source, subjects.file_stem(source)
        self.loaded = load_source(source)
        self.info, self.rule = self.loaded.info, self.loaded.info.preprocessing
        if self.info.task == "detect":
            self.calibration = options.voc_trainval / "JPEGImages"
            self.samples = read_annotations(options.voc_test).images[:VOC_IMAGES]
        elif source == "veloxnet":
            self.calibration = DATA / "aider-sample/train"
            self.samples = read_labelled(DATA / "aider-sample/test")
        else:
            self.calibration = DATA / "imagenet/calibration"
            self.samples = read_labelled(DATA / "imagenet/val")
        self._photos = None

    def fitted(self, paths):
        return np.stack([fit_image(read_image(path), self.rule) for path in paths])

    def build_theirs(self, python):
        if not (FOLDER / f"{self.name}-nncf.onnx.json").exists():
            paths = find_images(self.calibration)
            chosen = np.linspace(0, len(paths) - 1, PEER_CALIBRATION_IMAGES).astype(int)
            images = normalise(self.fitted([paths[index] for index in chosen]), self.rule)
            np.save(FOLDER / f"{self.name}-calibration.npy", np.ascontiguousarray(images))
            build_peer_files(python, "all", FOLDER, [self.source])

    def build_ours(self):
        if not (FOLDER / f"{self.name}-int8.onnx").exists():
            # The peers' files of a detector end before suppression, so ours must too.
            options = {"task": "raw"} if self.info.task == "detect" else {}
            data = None if self.loaded.calibration else self.calibration
            edgekit.export(self.source, int8=True, data=data, out=FOLDER, name=self.name, **options)

    def files(self, kind):
        endings = {"edgekit float": "", "edgekit INT8": "-int8"} | {p: f"-{p}" for p in PEERS[kind]}
        paths = {maker: FOLDER / f"{self.name}{end}.{kind}" for maker, end in endings.items()}
        return {maker: path for maker, path in paths.items() if path.exists()}

    def outputs(self, path):
        if self._photos is None:
            self._photos = self.fitted([sample.path for sample in self.samples])
        session, contents = open_session(path), read_contents(path)
        for photo in self._photos[:, None]:
            feed = photo if contents.info else np.ascontiguousarray(normalise(photo, self.rule))
            if port := contents.inputs[0].quantization if not contents.info else None:
                feed = np.clip(np.rint(feed / port[0]) + port[1], -128, 127).astype(np.int8)
            grids = [port.quantization or (1, 0) for port in contents.outputs]
            found = zip(session.run([feed]), grids, strict=True)
            yield [(output[0].astype(np.float32) - zero) * step for output, (step, zero) in found]

    def judge(self, path):
        """The task's score in percent, and the class chosen for each image."""
        record = FOLDER / f"score-{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.json"
        if not record.exists():
            record.write_text(json.dumps(self._judge(path)))
        return json.loads(record.read_text())

    def _judge(self, path):
        if self.info.task == "detect":
            found: list[Detections] = [
                detect(*sorted(pair, key=lambda o: o.shape[-1] != 4), self.loaded.anchors, Limits())
                for pair in self.outputs(path)
            ]
            return average_precision(self.samples, found, self.info.labels, self.rule)[0][
                "ap50"
            ], []
        numbers = match_labels((sample.label for sample in self.samples), self.info)
        truth = [numbers[sample.label] for sample in self.samples]
        chosen = [int(outputs[0].argmax()) for outputs in self.outputs(path)]
        average = "weighted" if self.source == "veloxnet" else "micro"
        return 100 * f1_score(truth, chosen, average=average), chosen


def measure(subject, kind, timed):
    files = subject.files(kind)
    reference, reference_choices = subject.judge(FOLDER / f"{subject.name}.tflite")
    rows = {}
    for maker, path in files.items():
        # A float file computes what PyTorch does, so one of them speaks for all.
        score, chosen = (reference, reference_choices) if "float" in maker else subject.judge(path)
        agreement = 100 * np.mean(np.equal(chosen, reference_choices)) if chosen else None
        rows[maker] = {"score": score, "agreement": agreement, "close": reference - score <= 1.0}
    for threads in (1, 2) if timed else ():
        for row, ms in zip(
            rows.values(), latencies(list(files.values()), threads, 0.6), strict=True
        ):
            row[threads] = ms
    return rows


def speed_up(rows, threads):
    def best(ours):
        return min(r[threads] for m, r in rows.items() if r["close"] and ("edgekit" in m) == ours)

    return best(False) / best(True)


def print_table(kind, results):
    makers = ["edgekit float", "edgekit INT8", *PEERS[kind]]
    print(f"\n| .{kind} |", " | ".join(makers), "| Speed-up | On 2 threads |")
    print("| --- " * (len(makers) + 3) + "|")
    for name, rows in results.items():
        cells = [_cell(maker, rows.get(maker)) for maker in makers]
        print(f"| {name} |", " | ".join(cells + [f"{speed_up(rows, n):.2f}" for n in (1, 2)]), "|")
    means = [statistics.geometric_mean(speed_up(r, n) for r in results.values()) for n in (1, 2)]
    print("| Geometric mean " + "| " * len(makers) + f"| **{means[0]:.2f}** | **{means[1]:.2f}** |")


def _cell(maker, row):
    if row is None:
        return "fails"
    has_agreement = row["agreement"] is not None and "float" not in maker
    agreement = f" ({row['agreement']:.1f})" if has_agreement else ""
    return f"{row[1]:.2f} ms, {row['score']:.1f}{agreement}"


def print_estimates(subject, results):
    """What the accuracy limit expected from its own photos, beside what the test photos show."""
    with tempfile.TemporaryDirectory() as scratch:
        photos = choose_photos(subject.calibration, None, subject.info, Path(scratch))
        judge = Judge(open_session(FOLDER / f"{subject.name}.tflite"), photos, subject.info)
        for kind in PEERS:
            loss = judge.loss(open_session(subject.files(kind)["edgekit INT8"]))
            exact, int8 = (results[kind][subject.name][f"edgekit {p}"] for p in ("float", "INT8"))
            changes = loss.points * CHANGED_ANSWERS_PER_POINT, 100 - int8["agreement"]
            figures = (*changes, loss.points, exact["score"] - int8["score"])
            print(f"| {subject.name}.{kind} |", " | ".join(f"{n:.1f}" for n in figures), "|")


def plot(results, path):
    figure = Figure((13, 6.5), layout="constrained")
    names = list(results["tflite"])
    for axes, name in zip(figure.subplots(2, 4).flat, names, strict=False):
        for kind, marker in (("tflite", "o"), ("onnx", "s")):
            rows = results[kind][name]
            reference = rows["edgekit float"]["score"]
            for maker, row in rows.items():
                colour = {"edgekit INT8": "crimson", "edgekit float": "orange"}.get(maker, "grey")
                shown = max(row["score"], reference - 6)
                label = f"{maker if 'edgekit' in maker else 'peers'}, .{kind}"
                shape = marker if shown == row["score"] else "v"
                axes.plot(row[1], shown, shape, color=colour, label=label if shape != "v" else None)
        axes.axhline(reference - 1, color="grey", linestyle=":")
        axes.set(title=name, xlabel="ms, one thread", ylabel="score, %", xlim=(0, None))
    handles = dict(zip(*figure.axes[0].get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=6)
    figure.suptitle("Dotted: one point below float. Triangles: more than six points below.")
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--voc-trainval", type=Path, help="with --voc-test, adds FMCSNet")
    parser.add_argument("--voc-test", type=Path)
    parser.add_argument("--peer-python", help="an environment that already has the peers")
    parser.add_argument("--until", choices=["peers", "scores"], help="stop before the timing")
    options = parser.parse_args()
    sources = options.sources or [
        *IMAGENET_MODELS,
        "veloxnet",
        *["fmcsnet"] * bool(options.voc_test),
    ]
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = {kind: {} for kind in PEERS}
    for source in sources:
        subject = Subject(source, options)
        subject.build_theirs(options.peer_python)
        if options.until != "peers":
            subject.build_ours()
            for kind in PEERS:
                results[kind][subject.name] = measure(subject, kind, timed=not options.until)
    if options.until:
        print(json.dumps(results, indent=1))
        return
    for kind in PEERS:
        print_table(kind, results[kind])
    print("\n| File | Changed, expected | Changed, seen | Loss, expected | Loss, seen |")
    print("| --- " * 5 + "|")
    for source in (source for source in sources if source in IMAGENET_MODELS):
        print_estimates(Subject(source, options), results)
    if not options.sources:
        plot(results, HERE.parent / "docs/peers.png")


if __name__ == "__main__":
    main()
