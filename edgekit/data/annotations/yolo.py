"""YOLO: a text file of boxes for each photo, laid out as Darknet or Ultralytics does."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from edgekit.data.annotations.photos import Photos
from edgekit.data.annotations.records import AnnotatedSet, Box, Frame, number, split_in
from edgekit.data.labelled import SPLIT_NAMES, Split
from edgekit.data.text import clean_label, read_text
from edgekit.errors import InputError, first_line

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
# Coordinates past this are pixels, not a box that runs over the edge.
LARGEST_SHARE = 1.5
# With no names, classes go by their numbers.
MOST_UNNAMED = 10_000


def read_yolo(root: Path, files: Sequence[Path], photos: Photos) -> AnnotatedSet | None:
    texts = [path for path in files if path.suffix.lower() == ".txt"]
    documents = {photo: path for path in texts if (photo := photos.find(path.stem, path))}
    if not documents:
        return None
    settings = _settings(files)
    names = _names(settings, files)
    listed = _listed_splits(root, settings, texts, photos)
    images = []
    # A photo with no text file shows no objects.
    for photo in listed or photos.paths:
        frame = Frame(photo, str(photo))
        boxes = _boxes(documents[photo], names, frame) if photo in documents else []
        images.append(frame.annotated(boxes, listed.get(photo) or split_in(photo.parent, root)))
    numbers = {box.label for image in images for box in image.boxes}
    return AnnotatedSet(tuple(names.values() or sorted(numbers, key=int)), images)


def _settings(files: Sequence[Path]) -> dict[str, Any]:
    """Ultralytics' data.yaml, whatever it is called."""
    for path in (path for path in files if path.suffix.lower() in (".yaml", ".yml")):
        try:
            # Every value stays text: a class may be called "no" or "007".
            settings = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{path}, line {mark.line + 1}" if mark else path
            raise InputError(f"{where}: {first_line(error)}. Mend the YAML.") from error
        if isinstance(settings, dict) and isinstance(names := settings.get("names"), list | dict):
            pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
            if not all(isinstance(name, str) for _, name in pairs):
                raise InputError(f"{path}: names must list one name for each class. Correct it.")
            by_number = {int(number(n, "a class number", str(path))): name for n, name in pairs}
            return settings | {"names": dict(sorted(by_number.items()))}
    return {}


def _names(settings: dict[str, Any], files: Sequence[Path]) -> dict[int, str]:
    names = settings.get("names", {})
    for path in files:
        if not names and (path.suffix.lower() == ".names" or path.name.lower() in NAME_FILES):
            names = dict(enumerate(filter(str.strip, read_text(path).splitlines())))
    return {index: clean_label(name) for index, name in names.items()}


def _listed_splits(
    root: Path, settings: dict[str, Any], texts: Sequence[Path], photos: Photos
) -> dict[Path, Split]:
    """From the folders and lists that the settings name, or else from train.txt and its like."""
    listed: dict[Path, Split] = {}
    for name, split in SPLIT_NAMES.items():
        stated = settings.get(name) or ([] if settings else [f"{name}.txt"])
        for entry in stated if isinstance(stated, list) else [stated]:
            for photo in _entry_photos(root, str(entry), texts, photos):
                # Where val repeats train, as in small examples, the photos stay in train.
                listed.setdefault(photo, split)
    return listed


def _entry_photos(root: Path, entry: str, texts: Sequence[Path], photos: Photos) -> Iterator[Path]:
    parts = [part for part in entry.replace("\\", "/").lower().split("/") if part.strip(".")]
    for path in (path for path in texts if [path.name.lower()] == parts[-1:]):
        # A photo may be called train.jpg or test.jpg.
        if not photos.find(path.stem, path):
            for line, text in enumerate(read_text(path).splitlines(), 1):
                if text.strip():
                    yield photos.require(text.strip(), path, f"{path}, line {line}")
    # A path may start on another machine, so its longest end that exists here counts.
    folders = {photo: f"/{photo.parent.as_posix().lower()}/" for photo in photos.paths}
    for start in range(len(parts)):
        prefix = f"/{root.joinpath(*parts[start:]).as_posix().lower()}/"
        if found := [photo for photo, folder in folders.items() if folder.startswith(prefix)]:
            yield from found
            return


def _boxes(path: Path, names: dict[int, str], frame: Frame) -> Iterator[Box]:
    # Ultralytics drops repeated rows.
    rows: dict[tuple[float, ...], Box] = {}
    for line, text in enumerate(read_text(path).splitlines(), 1):
        where = f"{path}, line {line}"
        if values := tuple(number(word, "a value", where) for word in text.split()):
            rows[values] = _box(values, names, frame, where)
    return iter(rows.values())


def _box(row: tuple[float, ...], names: dict[int, str], frame: Frame, where: str) -> Box:
    index, *values = row
    if index not in (names or range(MOST_UNNAMED)):
        raise InputError(
            f"{where}: there is no class {index:g}. Classes count from 0, in the names' order."
        )
    if len(values) == 4:
        x, y, width, height = values
        columns, rows = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        columns, rows = values[::2], values[1::2]  # An outline.
    else:
        raise InputError(
            f"{where} has {len(row)} values. Write: class x_centre y_centre width height"
        )
    if max(map(abs, values)) > LARGEST_SHARE:
        raise InputError(f"{where}: coordinates must run from 0 to 1. Divide by the image's size.")
    top, bottom = min(rows) * frame.height, max(rows) * frame.height
    left, right = min(columns) * frame.width, max(columns) * frame.width
    return Box(names.get(int(index), str(int(index))), frame.edges(top, left, bottom, right))
