"""How many points of its task's score an INT8 file loses, with labels or without."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.data.annotations.records import AnnotatedImage, Box
from edgekit.data.average_precision import average_precision
from edgekit.data.detections import Detections
from edgekit.graph.nodes import Array
from edgekit.info import ModelInfo
from edgekit.pipeline.calibration_data import Photos
from edgekit.pipeline.verification import as_logits
from edgekit.progress import track
from edgekit.runtimes.session import Session

# Most answers that change were toss-ups, and about as many change for the better as for the worse.
CHANGED_ANSWERS_PER_POINT = 2.8
CLOSE_CALL_SHARE = 0.3
LOST_AGREEMENT_AP50_PER_POINT = 4.0
CONFIDENT_SCORE = 0.3
# A point is noise at 23 dB below the signal.
NOISE_PERCENT_PER_POINT = 7.0
MOST_RAW_IMAGES = 64
FOLDS = 4

Answers = Sequence[Any]


@dataclass(frozen=True)
class Loss:
    points: float
    standard_error: float
    # What `points` was taken from.
    measure: str
    images: int

    @property
    def bound(self) -> float:
        """What is held to the limit: of many tries, the one that passes tends to be a lucky one."""
        return self.points + self.standard_error


def _changed_answers(floats: Answers, ints: Answers, info: ModelInfo) -> float:
    """The share of answers expected to change: far steadier than counting the few that did.

    An answer changes when noise pushes its margin past zero, so the share is half the mean noise
    times the density of margins near zero.
    """
    exact, found = np.array(floats), np.array(ints)
    rows, ranking = np.arange(len(exact)), np.argsort(-exact, axis=1)
    margins, shifted = (z[rows, ranking[:, 0]] - z[rows, ranking[:, 1]] for z in (exact, found))
    near = np.quantile(margins, CLOSE_CALL_SHARE)
    density = -np.log1p(-CLOSE_CALL_SHARE) / max(near, 1e-9)
    closer = margins <= np.quantile(margins, 2 * CLOSE_CALL_SHARE)
    expected = density * np.abs(shifted - margins)[closer].mean() / 2
    # A count well above the expectation means that the noise is of another kind.
    changed = np.count_nonzero(found.argmax(1) != ranking[:, 0])
    counted = (changed - 2 * np.sqrt(changed)) / len(exact)
    return 100 * min(1.0, max(expected, counted)) / CHANGED_ANSWERS_PER_POINT


def _changed_pixels(floats: Answers, ints: Answers, info: ModelInfo) -> float:
    return 100 * float(np.mean([np.mean(a != b) for a, b in zip(floats, ints, strict=True)]))


def _noise(floats: Answers, ints: Answers, info: ModelInfo) -> float:
    pairs = list(zip(floats, ints, strict=True))
    noise = np.sum([[np.sum((a - b) ** 2) for a, b in zip(*p, strict=True)] for p in pairs], axis=0)
    signal = np.sum([[np.sum(output**2) for output in outputs] for outputs in floats], axis=0)
    return 100 * float(np.sqrt(noise / (signal + 1e-30)).max()) / NOISE_PERCENT_PER_POINT


def _ap50(truth: Answers, found: Answers, info: ModelInfo) -> float:
    assert info.preprocessing is not None
    return average_precision(truth, found, info.labels, info.preprocessing)[0]["ap50"] or 0.0


def _changed_boxes(floats: Answers, ints: Answers, info: ModelInfo) -> float:
    rule = info.preprocessing
    assert rule is not None
    least = min(CONFIDENT_SCORE, float(np.median([d.scores.max(initial=0) for d in floats])))
    truth = []
    for found in (detections[detections.scores >= least] for detections in floats):
        rows = zip(found.classes, found.boxes.tolist(), strict=True)
        boxes = tuple(Box(info.labels[number], tuple(edges)) for number, edges in rows)
        truth.append(AnnotatedImage(Path(), rule.height, rule.width, boxes))
    return (_ap50(truth, floats, info) - _ap50(truth, ints, info)) / LOST_AGREEMENT_AP50_PER_POINT


def _accuracy(truth: Answers, found: Answers, info: ModelInfo) -> float:
    return 100 * float(np.mean(np.argmax(found, axis=1) == np.array(truth)))


@dataclass(frozen=True)
class _Task:
    # What is kept of one photo's outputs.
    read: Callable[[list[Array]], Any]
    closeness_name: str
    closeness: Callable[[Answers, Answers, ModelInfo], float]
    score_name: str = ""
    score: Callable[[Answers, Answers, ModelInfo], float] | None = None


TASKS = {
    "classify": _Task(
        lambda o: as_logits(o[0][0]),
        "changed answers",
        _changed_answers,
        "top-1 accuracy",
        _accuracy,
    ),
    "detect": _Task(Detections.from_outputs, "changed boxes", _changed_boxes, "AP50", _ap50),
    "segment": _Task(
        lambda o: o[0][0].argmax(0).astype(np.uint16), "changed pixels", _changed_pixels
    ),
    "raw": _Task(lambda outputs: outputs, "output noise", _noise),
}


class Judge:
    """Compares files with a checked float file, on the judging photos."""

    def __init__(self, reference: Session, photos: Photos, info: ModelInfo) -> None:
        self._info, self._task, self._truth = info, TASKS[info.task], photos.truth
        self._feeds = photos.judging[:MOST_RAW_IMAGES] if info.task == "raw" else photos.judging
        self._floats = self._answers(reference)

    def _answers(self, session: Session) -> Answers:
        return [self._task.read(session.run(feed)) for feed in track(self._feeds, "Judging")]

    def loss(self, session: Session) -> Loss:
        """The worse of closeness to float and, given enough labels, the task's own score."""
        floats, ints, task, info = self._floats, self._answers(session), self._task, self._info
        losses = [
            self._estimate(task.closeness_name, lambda s: task.closeness(floats[s], ints[s], info))
        ]
        if (truth := self._truth) and (score := task.score):

            def drop(part: slice) -> float:
                return score(truth[part], floats[part], info) - score(truth[part], ints[part], info)

            losses.append(self._estimate(task.score_name, drop))
        return max(losses, key=lambda loss: loss.bound)

    def _estimate(self, name: str, measure: Callable[[slice], float]) -> Loss:
        folds = [measure(slice(start, None, FOLDS)) for start in range(FOLDS)]
        spread = float(np.std(folds, ddof=1) / np.sqrt(FOLDS))
        return Loss(float(measure(slice(None))), spread, name, len(self._feeds))
