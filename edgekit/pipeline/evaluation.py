"""The result of `eval`, for every task."""

from dataclasses import dataclass

from edgekit.info import Task
from edgekit.pipeline.class_scores import ClassScore, Confusion
from edgekit.pipeline.held_out import Coverage


@dataclass(frozen=True)
class Evaluation:
    model: str
    task: Task
    images: Coverage
    # In percent; None where the data cannot tell.
    scores: dict[str, float | None]
    classes: list[ClassScore]
    confusion: Confusion | None = None
