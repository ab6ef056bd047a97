"""Choosing the photos that INT8 is calibrated on, and other photos that it is judged on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.data.annotations.reading import read_annotations
from edgekit.data.fingerprints import fingerprint, unpack
from edgekit.data.image_cache import ImageCache
from edgekit.data.images import find_images, map_images
from edgekit.data.label_matching import in_model_terms, match_labels
from edgekit.data.labelled import SPLIT_NAMES, read_labelled
from edgekit.errors import InputError
from edgekit.graph.nodes import Array
from edgekit.info import ModelInfo

FEWEST_IMAGES = 8
MOST_CALIBRATING = 125
MOST_JUDGING = 250
# On fewer, a score's own noise is larger than the point that it should measure.
ENOUGH_LABELS = 500
MOST_SEARCHED = 5000


class Feeds(Sequence[list[Array]]):
    """Photos on disk, as a model's inputs."""

    def __init__(self, cache: ImageCache, indices: range) -> None:
        self._cache, self._indices = cache, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return (
            Feeds(self._cache, chosen) if isinstance(index, slice) else [self._cache[chosen][None]]
        )


@dataclass(frozen=True)
class Photos:
    calibrating: Feeds
    judging: Feeds
    # A class number or an AnnotatedImage for each judging photo, if there are enough labels.
    truth: list[Any] | None


def choose_photos(data: Path, images: Path | None, info: ModelInfo, scratch: Path) -> Photos:
    if info.preprocessing is None:
        raise InputError(
            "--int8 calibrates on photos, so it must know how the model reads them. Add --mean "
            "and --std; if it takes pixels scaled to 0..1, use --mean 0 --std 1."
        )
    truth = _listing(data, images, info)
    labelled = None not in truth.values()
    paths = list(truth)
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    most_judging = ENOUGH_LABELS if labelled else MOST_JUDGING
    calibrating, judging = _divide(paths[:MOST_SEARCHED], info, most_judging)
    if min(len(calibrating), len(judging)) < FEWEST_IMAGES // 2:
        fault = (
            "that the model was not trained on "
            if len(paths) >= FEWEST_IMAGES and info.seen.train
            else ""
        )
        raise InputError(
            f"{data} holds too few different photos {fault}to calibrate INT8 and judge it. Give "
            f"at least {FEWEST_IMAGES}, and better 250, with the validation photos among them."
        )
    has_labels = labelled and len(judging) >= ENOUGH_LABELS
    judging = judging if has_labels else judging[:MOST_JUDGING]
    cache = ImageCache(calibrating + judging, info.preprocessing, scratch / ".photos")
    indices = range(len(calibrating) + len(judging))
    return Photos(
        Feeds(cache, indices[: len(calibrating)]),
        Feeds(cache, indices[len(calibrating) :]),
        [truth[path] for path in judging] if has_labels else None,
    )


def _listing(data: Path, images: Path | None, info: ModelInfo) -> dict[Path, Any]:
    """Each photo outside the test split, and its label if it has one in the model's terms."""
    if not data.exists():
        raise InputError(f"There is no folder or file at {data}. Check the path.")
    if data.is_file() and info.task != "detect":
        samples = [sample for sample in read_labelled(data, images) if sample.split != "test"]
        numbers = match_labels((s.label for s in samples), info) if info.task == "classify" else {}
        return {sample.path: numbers.get(sample.label) for sample in samples}
    # Labels are a bonus in a folder: any photos calibrate, whatever their folders are called.
    with suppress(InputError):
        if info.task == "detect":
            annotated = in_model_terms(read_annotations(data, images), info)
            return {image.path: image for image in annotated if image.split != "test"}
        if info.task == "classify":
            samples = [sample for sample in read_labelled(data) if sample.split != "test"]
            numbers = match_labels((sample.label for sample in samples), info)
            return {sample.path: numbers[sample.label] for sample in samples}
    folder = images or data
    return {
        path: None
        for path in find_images(folder)
        if SPLIT_NAMES.get(path.relative_to(folder).parts[0].lower()) != "test"
    }


def _divide(paths: list[Path], info: ModelInfo, most_judging: int) -> tuple[list[Path], list[Path]]:
    trained: list[Path] = []
    validated: list[Path] = []
    unseen: list[Path] = []
    train, val = unpack(info.seen.train), unpack(info.seen.val)
    for path, digest in _distinct(paths):
        (trained if digest in train else validated if digest in val else unseen).append(path)
        if max(len(validated), len(unseen)) >= most_judging + MOST_CALIBRATING * (not trained):
            break
    # About as many unseen photos as validation photos are the test split that the run made.
    fresh = validated if 2 * len(validated) >= len(unseen) else validated + unseen
    borrowed = max(0, min(MOST_CALIBRATING, (len(trained) + len(fresh)) // 2) - len(trained))
    return trained[:MOST_CALIBRATING] + fresh[:borrowed], fresh[borrowed:][:most_judging]


def _distinct(paths: list[Path]) -> Iterator[tuple[Path, str]]:
    known = set()
    for path, digest in zip(paths, map_images(fingerprint, paths, "Choosing photos"), strict=True):
        if digest not in known:
            known.add(digest)
            yield path, digest
