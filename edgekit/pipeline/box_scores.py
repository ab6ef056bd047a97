"""A detector's scores, in percent."""

from collections.abc import Sequence

from edgekit.data.annotations.reading import read_annotations
from edgekit.data.annotations.records import AnnotatedImage
from edgekit.data.average_precision import average_precision
from edgekit.data.detections import Detections
from edgekit.data.label_matching import in_model_terms
from edgekit.pipeline.class_scores import ClassScore
from edgekit.pipeline.evaluation import Evaluation
from edgekit.pipeline.held_out import Selection, answer_held_out
from edgekit.pipeline.predictor import Predictor


def _class_scores(
    images: Sequence[AnnotatedImage], scores: dict[str, dict[str, float | None]]
) -> list[ClassScore]:
    shown = [{box.label for box in image.targets} for image in images]
    counts = {label: sum(label in labels for labels in shown) for label in scores}
    return [ClassScore(label, count, scores[label]) for label, count in counts.items() if count]


def evaluate_detector(predictor: Predictor, selection: Selection) -> Evaluation:
    info = predictor.info
    images = in_model_terms(read_annotations(selection.data, selection.images), info)
    scored, found, coverage = answer_held_out(predictor, images, selection, Detections.from_outputs)
    overall, by_class = average_precision(scored, found, info.labels, predictor.rule)
    return Evaluation(info.name, info.task, coverage, overall, _class_scores(scored, by_class))
