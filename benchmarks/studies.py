"""The VeloxNet and FMCSNet papers' studies. Repeat the command to resume it.

python -m benchmarks.studies [--data DIR --epochs N] [--boxes DIR] [--only NAME...]
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import edgekit
from benchmarks.studies_subjects import ABLATIONS, COMPARISON, DETECTORS, Subject
from edgekit.files import write_atomically
from edgekit.networks.architectures import build_network
from edgekit.networks.fmcs_blocks import GroupedConv, PConv, divisor_ratio
from edgekit.noise import hushed
from edgekit.progress import note

Figures = dict[str, float]

COLUMNS = {
    "Parameters": ",.0f",
    "Multiply-adds (M)": ",.0f",
    "Size (MiB)": ".2f",
    "Float FPS": ".0f",
    "INT8 FPS": ".0f",
    "Weighted F1": ".2f",
    "mAP": ".1f",
}
CALIBRATION_PHOTOS = 8
# The FMCSNet paper's Table 5.
PGCONV_CHANNELS, PGCONV_SIDE = 100, 416


def remembered(work: Path, step: str, inputs: Any, measure: Callable[[Path], Any]) -> Any:
    """`measure(folder)`, run only once for these inputs."""
    folder = work / f"{step}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    if not (result := folder / "result.json").is_file():
        note(f"Measuring {step}")
        write_atomically(result, json.dumps(measure(folder)).encode())
    return json.loads(result.read_text())


def build(subject: Subject) -> nn.Module:
    torch.manual_seed(0)
    arguments = {"classes": subject.classes, "size": subject.size, **subject.options}
    return build_network(str(subject.model), **arguments).eval()


def count(model: nn.Module, channels: int, side: int) -> Figures:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.to("meta").eval()(torch.zeros(1, channels, side, side, device="meta"))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return {
        "Parameters": parameters,
        "Multiply-adds (M)": counter.get_total_flops() / 2e6,
        "Size (MiB)": 4 * parameters / 2**20,
    }


def export(subject: Subject, folder: Path) -> list[str]:
    """Only the speed matters: random weights, calibrated on noise, with no layer kept in float."""
    photos, rng = folder / "photos", np.random.default_rng(0)
    photos.mkdir(parents=True, exist_ok=True)
    for number in range(CALIBRATION_PHOTOS):
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(photos / f"{number}.png")
    edgekit.export(
        build(subject),
        out=folder,
        name=subject.name,
        format="tflite",
        int8=True,
        max_drop=100,
        data=photos,
        input_shape=(3, subject.size, subject.size),
        mean=0,
        std=1,
    )
    return [str(folder / f"{subject.name}{ending}.tflite") for ending in ("", "-int8")]


def speeds(files: dict[str, list[str]], seconds: float) -> dict[str, Any]:
    report = edgekit.bench([file for pair in files.values() for file in pair], seconds=seconds)
    report.check()
    fps = {Path(r.file).name: r.latency.fps for r in report.results if r.latency}
    machine = report.devices[0].machine
    return {
        "cpu": machine.cpu if machine else "",
        "noisy": sum(bool(result.noisy) for result in report.results),
        "figures": {
            name: {"Float FPS": fps[Path(plain).name], "INT8 FPS": fps[Path(int8).name]}
            for name, (plain, int8) in files.items()
        },
    }


def accuracy(subject: Subject, data: Path, test: Path, budget: Any, folder: Path) -> Figures:
    images = None if subject.detects else budget["images"]
    if not (folder / "run.json").is_file():
        settings = budget | {"images": images, "options": subject.options}
        edgekit.train(str(subject.model), data, out=folder, scratch=True, **settings)
    scores = edgekit.eval(folder, test, images=images).scores
    column, score = ("mAP", "map") if subject.detects else ("Weighted F1", "weighted_f1")
    return {column: scores[score] or 0.0}


def pgconv_costs() -> dict[str, Figures]:
    width = PGCONV_CHANNELS
    layers: dict[str, nn.Module] = {
        "Plain 3 x 3": nn.Conv2d(width, width, 3, padding=1, bias=False),
        "Depthwise 3 x 3": nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
    }
    for ratio in (ratio for ratio in range(2, width) if width % ratio == 0):
        name = f"PGConv, g = {ratio}" + " (the paper's rule)" * (ratio == divisor_ratio(width))
        layers[name] = nn.Sequential(PConv(width, ratio), GroupedConv(width, 1, width // ratio))
    costs = {name: count(layer, width, PGCONV_SIDE) for name, layer in layers.items()}
    return {
        name: {k: v for k, v in row.items() if k != "Size (MiB)"} for name, row in costs.items()
    }


def table(title: str, ours: dict[str, Figures], published: dict[str, Figures]) -> str:
    columns = [c for c in COLUMNS if any(c in row for row in (*ours.values(), *published.values()))]

    def cell(name: str, column: str) -> str:
        own, theirs = ours[name].get(column), published.get(name, {}).get(column)
        text = "-" if own is None else format(own, COLUMNS[column])
        return text if theirs is None else f"{text} ({theirs:{COLUMNS[column]}})"

    rows = [["Model", *columns], ["---", *["---:"] * len(columns)]]
    rows += [[name, *(cell(name, column) for column in columns)] for name in ours]
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def study(options: argparse.Namespace) -> str:
    studies = {"VeloxNet and its baselines": COMPARISON, "VeloxNet's ablations": ABLATIONS}
    studies["FMCSNet at 320 pixels"] = DETECTORS
    subjects = [subject for group in studies.values() for subject in group]
    chosen = [s for s in subjects if s.model and (not options.only or s.name in options.only)]
    once = partial(remembered, options.work)
    figures = {
        s.name: once(f"count-{s.name}", s, lambda _, s=s: count(build(s), 3, s.size))
        for s in chosen
    }
    lines = ["The papers' figures are in brackets."]
    # The paper times no ablation.
    if timed := [s for s in chosen if s not in ABLATIONS and not options.no_speed]:
        files = {s.name: once(f"export-{s.name}", s, partial(export, s)) for s in timed}
        speed = once("speed", (files, options.seconds), lambda _: speeds(files, options.seconds))
        lines.append(f"FPS: .tflite, one thread of {speed['cpu']}.")
        if speed["noisy"]:
            lines.append(f"bench marked {speed['noisy']} of the {2 * len(files)} timings as noisy.")
        for name, measured in speed["figures"].items():
            figures[name] |= measured
    budget = {key: getattr(options, key) for key in ("epochs", "size", "recipe", "images")}
    for subject in chosen:
        data = options.boxes if subject.detects else options.data
        if data and (not options.train or subject.name in options.train):
            test = data if subject.detects else options.test or data
            measure = partial(accuracy, subject, data, test, budget)
            figures[subject.name] |= once(f"train-{subject.name}", (data, test, budget), measure)
    if options.data or options.boxes:
        side = f" at {options.size} pixels" if options.size else ""
        lines.append(f"Accuracy: {options.epochs} epochs{side} of the {options.recipe} recipe.")
    lines.append(f"In no kept library: {', '.join(s.name for s in subjects if not s.model)}.\n")
    for title, group in studies.items():
        ours = {s.name: figures.get(s.name, {}) for s in group}
        lines.append(table(title, ours, {s.name: s.published for s in group}))
    title = f"PGConv on {PGCONV_CHANNELS} channels of {PGCONV_SIDE} x {PGCONV_SIDE}"
    return "\n".join([*lines, table(title, pgconv_costs(), {})])


def parse(arguments: list[str]) -> argparse.Namespace:
    names = [subject.name for subject in COMPARISON + ABLATIONS + DETECTORS if subject.model]
    some = {"nargs": "+", "choices": names, "metavar": "NAME"}
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(names)}")
    add = parser.add_argument
    add("--work", type=Path, default=Path("benchmarks/work/studies"), help="kept for resuming")
    add("--only", **some, help="leave out the other models")
    add("--no-speed", action="store_true", help="export and time nothing")
    add("--seconds", type=float, default=2, help="the longest that one file is timed")
    add("--data", type=Path, help="labelled photos, to train the classifiers")
    add("--images", type=Path, help="where the photos that --data lists are")
    add("--test", type=Path, help="photos to score them on; default: the test split of --data")
    add("--boxes", type=Path, help="annotated photos, to train the detectors")
    add("--train", **some, help="train only these")
    add("--epochs", type=int, help="for each model")
    add("--size", type=int, help="train at this side instead of the paper's")
    add("--recipe", choices=["paper", "default"], default="paper")
    options = parser.parse_args(arguments)
    if bool(options.epochs) != bool(options.data or options.boxes):
        parser.error("give --epochs together with --data or --boxes")
    return options


if __name__ == "__main__":
    try:
        with hushed():
            print(study(parse(sys.argv[1:])))
    except edgekit.EdgekitError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
