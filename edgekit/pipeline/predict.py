"""`edgekit predict`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from edgekit.data.images import Pixels, find_images, map_images
from edgekit.data.preprocessing import fit_image, normalise
from edgekit.data.video import is_video
from edgekit.errors import InputError
from edgekit.files import StrPath, refuse_overwriting, write_atomically
from edgekit.info import Task
from edgekit.networks.source import SourceKeywords, SourceOptions
from edgekit.pipeline.box_readings import VIDEO_ENDINGS, annotate_video, read_boxes
from edgekit.pipeline.predictor import Predictor, open_predictor
from edgekit.pipeline.readings import Finding, Question, Reading, read_classes, read_mask, read_raw

if TYPE_CHECKING:
    from torch import nn

READERS: dict[Task, Callable[[Question], Reading]] = {
    "classify": read_classes,
    "detect": read_boxes,
    "segment": read_mask,
    "raw": read_raw,
}
USUAL_OUT = Path("predictions")
PICTURE_ENDINGS = (".jpg", ".mp4", "-mask.png", "-features.png")


@dataclass(frozen=True)
class OutputSummary:
    shape: tuple[int, ...]
    min: float
    max: float


@dataclass(frozen=True)
class Prediction:
    image: Path
    # Best first.
    findings: list[Finding]
    # In their place, for a model of the task raw.
    outputs: list[OutputSummary]
    files: list[Path]


def predict(
    source: "StrPath | nn.Module",
    images: StrPath | Iterable[StrPath],
    *,
    out: StrPath | None = None,
    top: int = 5,
    min_score: float = 0.35,
    features: bool = False,
    **source_keywords: Unpack[SourceKeywords],
) -> list[Prediction]:
    """Run a source or an exported file on photos or folders of them; a detector, on videos too.

    Pictures of the answers go into `out`. Boxes, masks, and with `features` each stage's feature
    maps, are always drawn: by default into predictions/.
    """
    if top < 1:
        raise InputError(f"--top must be at least 1; got {top}.")
    if not 0 <= min_score <= 1:
        raise InputError(f"--min-score must be from 0 to 1; got {min_score}.")
    given = [images] if isinstance(images, str | os.PathLike) else images
    paths = _photos(map(Path, given))
    predictor = open_predictor(source, SourceOptions.of(**source_keywords))
    if features and predictor.source is None:
        raise InputError("An exported file has no stages left. For --features, give its source.")
    folder = Path(out) if out else None
    if features or predictor.info.task in ("detect", "segment"):
        folder = folder or USUAL_OUT
    if any(map(is_video, paths)) and (features or predictor.info.task != "detect"):
        raise InputError("Only a detector takes videos, and without --features. Give photos.")
    stems = _stems(paths)
    if folder:
        taken = (folder / (stem + ending) for stem in stems for ending in PICTURE_ENDINGS)
        refuse_overwriting(taken, [*paths, *predictor.files])
    stills = [path for path in paths if not is_video(path)]
    photos = map_images(
        lambda photo: (photo, fit_image(photo, predictor.rule)), stills, "Predicting"
    )
    predictions = []
    for path, stem in zip(paths, stems, strict=True):
        if folder and is_video(path):
            files = [folder / (stem + ending) for ending in VIDEO_ENDINGS]
            findings = annotate_video(predictor, path, files, min_score)
            predictions.append(Prediction(path, findings, [], files))
            continue
        photo, fitted = next(photos)
        outputs = predictor.run(fitted)
        reading = READERS[predictor.info.task](Question(predictor, photo, outputs, top, min_score))
        files = []
        if folder:
            for ending, content in reading.files.items():
                files.append(folder / (stem + ending))
                write_atomically(files[-1], content())
            if features:
                files.append(folder / f"{stem}-features.png")
                _draw_features(files[-1], predictor, fitted)
        raw = [output for output in outputs if output.size and predictor.info.task == "raw"]
        summaries = [OutputSummary(o.shape, float(o.min()), float(o.max())) for o in raw]
        predictions.append(Prediction(path, reading.findings, summaries, files))
    return predictions


def _photos(given: Iterable[Path]) -> list[Path]:
    paths = []
    for path in given:
        found = find_images(path) if path.is_dir() else [path]
        if not found or not path.exists():
            raise InputError(f"There is no image at {path}. Check the path.")
        paths += found
    if not paths:
        raise InputError("There are no images to predict. Give at least one.")
    return paths


def _stems(paths: list[Path]) -> list[str]:
    """A name for each photo's files, distinct even where letter case is ignored."""
    stems: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for path in paths:
        stem = path.stem
        while stem.casefold() in stems:
            repeats[path.stem] += 1
            stem = f"{path.stem}-{repeats[path.stem] + 1}"
        stems[stem.casefold()] = stem
    return list(stems.values())


def _draw_features(path: Path, predictor: Predictor, fitted: Pixels) -> None:
    from edgekit.networks.feature_maps import stage_maps
    from edgekit.pipeline.charts import draw_feature_maps

    assert predictor.source is not None
    image = np.ascontiguousarray(normalise(fitted[None], predictor.rule))
    draw_feature_maps(path, fitted, stage_maps(predictor.source, image))
