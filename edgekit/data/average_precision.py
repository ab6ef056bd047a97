"""COCO's average precision, from faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from edgekit.data.annotations.records import AnnotatedImage
from edgekit.data.detections import Detections
from edgekit.info import Preprocessing

# COCO neither rewards nor punishes a match with an object outside the range of areas.
IGNORED_AREA = -1
# Positions among COCO's IoU thresholds, which run from 0.5 to 0.95.
AT_50, AT_75 = 0, 5
SIZES = {"map_small": 1, "map_medium": 2, "map_large": 3}

# Percentages. None stands where there was no object to find.
Scores = dict[str, float | None]


def average_precision(
    images: Sequence[AnnotatedImage],
    found: Sequence[Detections],
    labels: Sequence[str],
    rule: Preprocessing,
) -> tuple[Scores, dict[str, Scores]]:
    """The scores overall and of each class. `found` is in the input that `rule` made."""
    numbers = {label: number for number, label in enumerate(labels)}
    truths, guesses = [], []
    for index, (image, detections) in enumerate(zip(images, found, strict=True)):
        for box in image.boxes:
            truth = _record(index, image, box.edges, numbers[box.label])
            area = IGNORED_AREA if box.difficult else box.area or truth["area"]
            truths.append(truth | {"area": area, "iscrowd": int(box.crowd)})
        placed = detections.in_photo(image.height, image.width, rule)
        rows = (placed.boxes, placed.classes, placed.scores)
        for edges, number, score in zip(*(row.tolist() for row in rows), strict=True):
            guesses.append(_record(index, image, edges, number) | {"score": score})
    truth_set, guess_set = (_dataset(rows, len(images), len(labels)) for rows in (truths, guesses))
    evaluator = COCOeval_faster(truth_set, guess_set, "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    # [IoU threshold, recall, class, range of areas], at 100 boxes an image.
    precision = evaluator.eval["precision"][..., -1]
    overall = _scores(precision[..., 0])
    overall |= {name: _mean(precision[..., size]) for name, size in SIZES.items()}
    return overall, {label: _scores(precision[..., n, 0]) for label, n in numbers.items()}


def _scores(precision: np.ndarray) -> Scores:
    return {
        "map": _mean(precision),
        "ap50": _mean(precision[AT_50]),
        "ap75": _mean(precision[AT_75]),
    }


def _record(
    index: int, image: AnnotatedImage, edges: Sequence[float], number: int
) -> dict[str, Any]:
    top, left, bottom, right = edges
    width, height = (right - left) * image.width, (bottom - top) * image.height
    box = [left * image.width, top * image.height, width, height]
    return {"image_id": index, "category_id": number, "bbox": box, "area": width * height}


def _dataset(records: list[dict[str, Any]], images: int, classes: int) -> COCO:
    return COCO(
        {
            "images": [{"id": index} for index in range(images)],
            "categories": [{"id": number} for number in range(classes)],
            "annotations": [record | {"id": n} for n, record in enumerate(records, 1)],
        }
    )


def _mean(precision: np.ndarray) -> float | None:
    known = precision[precision >= 0]
    return 100 * float(known.mean()) if known.size else None
