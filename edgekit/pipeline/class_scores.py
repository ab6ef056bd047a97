"""A classifier's scores, in percent."""

from collections.abc import Sequence
from dataclasses import dataclass

from sklearn import metrics


@dataclass(frozen=True)
class Confusion:
    # The classes that occur, in the data or in the answers.
    labels: list[str]
    # counts[true class][the model's answer]
    counts: list[list[int]]


@dataclass(frozen=True)
class ClassScore:
    label: str
    images: int
    scores: dict[str, float | None]


def confusion_of(
    truth: Sequence[int], predicted: Sequence[int], labels: Sequence[str]
) -> Confusion:
    present = sorted({*truth, *predicted})
    counts = metrics.confusion_matrix(truth, predicted, labels=present)
    return Confusion([labels[index] for index in present], counts.tolist())


def score_classes(
    truth: Sequence[int], predicted: Sequence[int], labels: Sequence[str]
) -> tuple[dict[str, float | None], list[ClassScore]]:
    """The overall scores and each class's. Averages run over the classes that the data has."""
    present = sorted(set(truth))
    *rates, counts = metrics.precision_recall_fscore_support(
        truth, predicted, labels=present, zero_division=0
    )
    named = {name: 100 * r for name, r in zip(("precision", "recall", "f1"), rates, strict=True)}
    overall: dict[str, float | None] = {"accuracy": 100 * metrics.accuracy_score(truth, predicted)}
    for name in ("f1", "precision", "recall"):
        overall[f"weighted_{name}"] = float(named[name] @ counts / counts.sum())
        overall[f"macro_{name}"] = float(named[name].mean())
    return overall, [
        ClassScore(labels[index], int(counts[row]), {k: float(v[row]) for k, v in named.items()})
        for row, index in enumerate(present)
    ]
