"""Choosing the images that `eval` scores, so that none was trained on unawares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, TypeVar, get_args

from edgekit.data.fingerprints import fingerprint, unpack
from edgekit.data.images import Pixels, map_images
from edgekit.data.labelled import Split
from edgekit.data.preprocessing import fit_image
from edgekit.errors import InputError
from edgekit.pipeline.predictor import Outputs, Predictor
from edgekit.progress import note

SplitChoice = Literal["train", "val", "test", "all"]


class Listed(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def split(self) -> Split | None: ...


Item = TypeVar("Item", bound=Listed)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Selection:
    """Which of the data's images to score."""

    data: Path
    images: Path | None
    # None is test, else val, else all.
    split: SplitChoice | None
    include_seen: bool


@dataclass(frozen=True)
class Coverage:
    split: SplitChoice
    scored: int
    # Images that the model was trained or validated on.
    seen_left_out: int
    seen_scored: int


def answer_held_out(
    predictor: Predictor,
    items: Sequence[Item],
    selection: Selection,
    read: Callable[[Outputs], Answer],
) -> tuple[list[Item], list[Answer], Coverage]:
    """The items that may be scored, and `read` of the model's outputs for each."""
    split, items = _of_split(items, selection)
    name, record = predictor.info.name, predictor.info.seen
    validated = unpack(record.val)
    seen = unpack(record.train) | validated

    def prepare(image: Pixels) -> tuple[str, Pixels]:
        return fingerprint(image) if seen else "", fit_image(image, predictor.rule)

    def answer(barred: set[str]) -> tuple[list[str], dict[int, Answer]]:
        digests: list[str] = []
        answers = {}
        for digest, fitted in map_images(prepare, [item.path for item in items], "Scoring"):
            if digest not in barred:
                answers[len(digests)] = read(predictor.run(fitted))
            elif not record.complete:
                raise InputError(
                    f"{name} was trained on images of {selection.data}, and this file lists too "
                    "few of them to leave them all out. Give the run's split.csv as --data with "
                    "--images, or evaluate the checkpoint, or add --include-seen."
                )
            digests.append(digest)
        return digests, answers

    digests, answers = answer(set() if selection.include_seen else seen)
    if not answers and validated.intersection(digests):
        digests, answers = answer(seen - validated)
    if not answers:
        raise InputError(
            f"{name} was trained on all {len(items)} of these images. Give other images, or add "
            "--include-seen."
        )
    seen_scored = sum(digests[index] in seen for index in answers)
    coverage = Coverage(split, len(answers), len(items) - len(answers), seen_scored)
    if coverage.seen_left_out:
        note(f"Left out {coverage.seen_left_out} images that {name} was trained or validated on.")
    if seen_scored:
        note(
            f"Warning: {name} was trained or validated on {'' if record.complete else 'at least '}"
            f"{seen_scored} of the {len(answers)} images scored, so new photos will score lower."
        )
    return [items[index] for index in answers], list(answers.values()), coverage


def _of_split(items: Sequence[Item], selection: Selection) -> tuple[SplitChoice, Sequence[Item]]:
    present = {item.split for item in items}
    usual: SplitChoice = "test" if "test" in present else "val" if "val" in present else "all"
    split = selection.split or usual
    if split == "all":
        return split, items
    if split not in present:
        known = [name for name in get_args(SplitChoice) if name in {*present, "all"}]
        raise InputError(
            f"{selection.data} has no {split} split. Use --split {' or '.join(known)}."
        )
    return split, [item for item in items if item.split == split]
