"""From a detector's raw maps to its final boxes. Exported files are held to this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edgekit.data.preprocessing import place
from edgekit.errors import InputError
from edgekit.info import ModelInfo, Preprocessing

Floats = NDArray[np.float32]

MOST_BOXES = 1000
OUTPUT_NAMES = ("boxes", "classes", "scores", "count")


@dataclass(frozen=True)
class Limits:
    min_score: float = 0.05
    # A box is suppressed by a better one of its class that it overlaps by more than this IoU.
    max_overlap: float = 0.5
    max_boxes: int = 100

    def __post_init__(self) -> None:
        if not 0 <= self.min_score < 1:
            raise InputError(f"--min-score must be at least 0 and below 1; got {self.min_score}.")
        if not 0 < self.max_overlap <= 1:
            raise InputError(f"--max-overlap must be above 0, at most 1; got {self.max_overlap}.")
        if not 1 <= self.max_boxes <= MOST_BOXES:
            raise InputError(f"--max-boxes must be from 1 to {MOST_BOXES}; got {self.max_boxes}.")

    @classmethod
    def of(cls, info: ModelInfo) -> "Limits":
        return cls(**info.details.get("limits", {}))

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return [(1, self.max_boxes, 4), (1, self.max_boxes), (1, self.max_boxes), (1,)]


@dataclass(frozen=True)
class Detections:
    """One image's objects, best first. `boxes` holds normalised (ymin, xmin, ymax, xmax)."""

    boxes: Floats
    classes: NDArray[np.int64]
    scores: Floats

    @classmethod
    def from_outputs(cls, outputs: Sequence[NDArray[Any]]) -> "Detections":
        """From an exported file's boxes, classes, scores and count."""
        boxes, classes, scores, count = (output[0] for output in outputs)
        found = slice(int(count))
        return cls(boxes[found], classes[found].astype(np.int64), scores[found])

    def to_outputs(self) -> list[NDArray[Any]]:
        count = np.float32(len(self))
        return [np.asarray(a)[None] for a in (self.boxes, self.classes, self.scores, count)]

    def in_photo(self, height: int, width: int, rule: Preprocessing) -> "Detections":
        """With boxes as shares of the photo that `rule` made the input from, and inside it."""
        at = place(height, width, rule)
        pixels = self.boxes * ([rule.height, rule.width] * 2) - [at.top, at.left] * 2
        boxes = (pixels / ([at.height, at.width] * 2)).clip(0, 1)
        return Detections(boxes.astype(np.float32), self.classes, self.scores)

    def __getitem__(self, chosen: Any) -> "Detections":
        return Detections(self.boxes[chosen], self.classes[chosen], self.scores[chosen])

    def __len__(self) -> int:
        return len(self.scores)


def limit_details(info: ModelInfo, **stated: Any) -> dict[str, Any]:
    """What an exported file records of the limits that the user stated, or left as None."""
    stated = {name: value for name, value in stated.items() if value is not None}
    if info.task == "detect":
        return {"limits": asdict(Limits(**stated))}
    if stated:
        option = min(stated).replace("_", "-")
        raise InputError(f"--{option} limits a detector's final boxes. Leave it out.")
    return {}


def decode(encodings: Floats, anchors: Floats) -> Floats:
    """(dy, dx, log h, log w) and anchors of (cy, cx, h, w) as (ymin, xmin, ymax, xmax)."""
    centres = anchors[:, :2] + encodings[:, :2] * anchors[:, 2:]
    halves = np.exp(encodings[:, 2:]) * anchors[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def detect(encodings: Floats, scores: Floats, anchors: Floats, limits: Limits) -> Detections:
    """Decode one image's [A, 4] and [A, classes], and suppress overlaps class by class."""
    boxes = decode(encodings, anchors)
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    kept = []
    for label, column in enumerate(scores.T):
        rows = np.flatnonzero(column >= limits.min_score)
        survivors = cv2.dnn.NMSBoxes(
            rectangles[rows].tolist(), column[rows].tolist(), 0, limits.max_overlap
        )
        kept += [(rows[survivor], label) for survivor in survivors]
    rows, classes = np.array(kept, np.int64).reshape(-1, 2).T
    found = Detections(boxes[rows], classes, scores[rows, classes])
    return found[np.argsort(-found.scores, kind="stable")[: limits.max_boxes]]
