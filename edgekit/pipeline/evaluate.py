"""`edgekit eval`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from edgekit.data.label_matching import match_labels
from edgekit.data.labelled import read_labelled
from edgekit.errors import InputError
from edgekit.files import StrPath
from edgekit.info import Task
from edgekit.networks.source import SourceKeywords, SourceOptions
from edgekit.pipeline.box_scores import evaluate_detector
from edgekit.pipeline.class_scores import confusion_of, score_classes
from edgekit.pipeline.evaluation import Evaluation
from edgekit.pipeline.held_out import Selection, SplitChoice, answer_held_out
from edgekit.pipeline.predictor import Predictor, open_predictor

if TYPE_CHECKING:
    from torch import nn


def _evaluate_classifier(predictor: Predictor, selection: Selection) -> Evaluation:
    info = predictor.info
    samples = read_labelled(selection.data, selection.images)
    numbers = match_labels((sample.label for sample in samples), info)
    scored, predicted, coverage = answer_held_out(
        predictor, samples, selection, lambda outputs: int(outputs[0].argmax())
    )
    truth = [numbers[sample.label] for sample in scored]
    scores, classes = score_classes(truth, predicted, info.labels)
    confusion = confusion_of(truth, predicted, info.labels)
    return Evaluation(info.name, info.task, coverage, scores, classes, confusion)


EVALUATORS: dict[Task, Callable[[Predictor, Selection], Evaluation]] = {
    "classify": _evaluate_classifier,
    "detect": evaluate_detector,
}


def eval(
    source: "StrPath | nn.Module",
    data: StrPath,
    *,
    images: StrPath | None = None,
    split: SplitChoice | None = None,
    include_seen: bool = False,
    out: StrPath | None = None,
    **source_keywords: Unpack[SourceKeywords],
) -> Evaluation:
    """Score a source or an exported file on labelled images that it was not trained on.

    `split` defaults to test, else val, else all. With `out`, a classifier's confusion matrix is
    drawn into that folder.
    """
    predictor = open_predictor(source, SourceOptions.of(**source_keywords))
    info = predictor.info
    if info.task not in EVALUATORS:
        raise InputError(
            f"eval scores classifiers and detectors, and the task of {info.name} is {info.task}. "
            "If it is a classifier, give or export it with --task classify and --labels."
        )
    selection = Selection(Path(data), Path(images) if images else None, split, include_seen)
    result = EVALUATORS[info.task](predictor, selection)
    if out and result.confusion:
        from edgekit.pipeline.charts import draw_confusion

        title = f"{info.name}, {result.images.scored} images"
        draw_confusion(Path(out, f"{info.name}-confusion.png"), result.confusion, title)
    return result
