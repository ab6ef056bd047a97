"""`edgekit train`."""

import hashlib
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import torch

from edgekit.data.labelled import write_labelled
from edgekit.errors import InputError
from edgekit.files import StrPath, refuse_overwriting
from edgekit.info import Task
from edgekit.networks.checkpoint import load_checkpoint
from edgekit.pipeline.charts import draw_confusion, draw_curves
from edgekit.pipeline.class_scores import confusion_of
from edgekit.progress import note, stderr
from edgekit.training.classification import ClassificationObjective
from edgekit.training.classification_plan import plan_classification
from edgekit.training.detection_plan import plan_detection
from edgekit.training.devices import (
    best_device,
    from_leader,
    is_leader,
    process_count,
    process_group,
    rank,
)
from edgekit.training.job import Job, Plan
from edgekit.training.loop import fit
from edgekit.training.recipe import RecipeName
from edgekit.training.run_folder import Epoch, RunFolder, refuse_finished, workspace
from edgekit.training.starting_point import starting_point

PLANNERS: dict[Task, Callable[[Job], Plan]] = {
    "classify": plan_classification,
    "detect": plan_detection,
}
SPLIT_NAME = "split.csv"
LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class TrainResult:
    checkpoint: Path
    task: Task
    labels: tuple[str, ...]
    # How many images each split has.
    splits: dict[str, int]
    # On the validation images, in percent, at `best_epoch`.
    score_name: str
    score: float
    best_epoch: int
    history: list[Epoch]
    pictures: list[Path]
    terms: str


def train(
    model: StrPath,
    data: StrPath,
    *,
    out: StrPath | None = None,
    images: StrPath | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    size: int | None = None,
    recipe: RecipeName = "default",
    scratch: bool = False,
    teacher: str | None = None,
    weights: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> TrainResult:
    """Train `model` on `data` into `out` (default runs/NAME), or resume the run that is there.

    It fine-tunes, unless `scratch`, the paper's recipe, or `options` for the model's constructor
    are given. Under torchrun, every process returns the first one's result.
    """
    stated = {"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate}
    overrides: dict[str, Any] = {key: value for key, value in stated.items() if value is not None}
    _check(overrides, recipe, seed)
    overrides |= {"seed": seed} | ({"teacher": teacher} if teacher else {})
    if not Path(data).exists():
        raise InputError(f"There is no folder or file at {data}. Check the path.")
    stderr.quiet = not is_leader()
    base, start = starting_point(
        os.fspath(model), weights, size, dict(options or {}), scratch or recipe == "paper"
    )
    folder = Path(out or Path("runs", base.name))
    refuse_finished(folder)
    with process_group(), workspace(folder, rank()) as room:
        job = Job(
            base, start, Path(data), Path(images) if images else None, recipe, overrides, room
        )
        plan = PLANNERS[base.task](job)
        run = RunFolder(folder, _settings(job, plan))
        if from_leader(run.settings) != run.settings:
            raise InputError("The processes differ in data or options. Give all the same.")
        refuse_overwriting([run.best], map(Path, (model, weights or model)))
        counts = Counter(str(sample.split) for sample in plan.samples)
        note(
            f"{'Training' if start is None else 'Fine-tuning'} {base.name} on {best_device().type} "
            f"for {plan.recipe.epochs} epochs: {len(plan.info.labels)} classes, {counts['train']} "
            f"images to train on, {counts['val']} to validate, {counts['test']} kept for eval."
        )
        fit(plan.objective, plan.batches, plan.recipe, plan.info, run)
        return from_leader(_report(job, plan, run, dict(counts)) if is_leader() else None)  # type: ignore[return-value]


def _check(overrides: dict[str, Any], recipe: str, seed: int) -> None:
    for key, value in overrides.items():
        if not 0 < value < math.inf:
            raise InputError(f"--{key.replace('_', '-')} must be above 0; got {value}.")
    if overrides.get("batch_size") == 1:
        raise InputError("Batch normalisation needs a --batch-size of 2 or more.")
    if recipe not in get_args(RecipeName):
        raise InputError(f"There is no recipe {recipe!r}. Use {' or '.join(get_args(RecipeName))}.")
    if not 0 <= seed <= LARGEST_SEED:
        raise InputError(f"--seed must be from 0 to {LARGEST_SEED}; got {seed}.")


def _settings(job: Job, plan: Plan) -> dict[str, Any]:
    return asdict(plan.recipe) | {
        "architecture": plan.info.details["architecture"],
        "starting weights": job.base.weights_hash,
        "data": hashlib.sha256(json.dumps(plan.data_identity).encode()).hexdigest()[:16],
        "processes": process_count(),
    }


def _report(job: Job, plan: Plan, run: RunFolder, counts: dict[str, int]) -> TrainResult:
    objective, info, best = plan.objective, plan.info, run.best_epoch()
    assert best is not None and best.score is not None
    table = run.path / SPLIT_NAME
    if table.resolve() != job.data.resolve():
        root = job.data if job.data.is_dir() else job.images or job.data.parent
        write_labelled(table, plan.samples, root)
    pictures = [run.path / "curves.png"]
    draw_curves(pictures[0], run.history, objective.score_name)
    if isinstance(objective, ClassificationObjective):
        objective.model.load_state_dict(load_checkpoint(run.best)[0])
        with torch.no_grad():
            truth, predicted = objective.eval().validation_answers(best_device())
        pictures.append(run.path / "confusion.png")
        draw_confusion(
            pictures[1], confusion_of(truth, predicted, info.labels), "Validation images"
        )
    return TrainResult(
        run.best,
        info.task,
        info.labels,
        counts,
        objective.score_name,
        best.score,
        best.number,
        run.history,
        pictures,
        info.terms,
    )
