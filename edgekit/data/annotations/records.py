"""What every annotation format is read into."""

import math
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import ExifTags, Image

from edgekit.data.images import read_image
from edgekit.data.labelled import SPLIT_NAMES, Split
from edgekit.errors import InputError

# (top, left, bottom, right), as shares of the upright photo.
Edges = tuple[float, float, float, float]


@dataclass(frozen=True)
class Box:
    label: str
    edges: Edges
    # Neither finding nor missing a difficult object or a crowd counts, and training skips both.
    difficult: bool = False
    crowd: bool = False
    # COCO sorts objects by the pixels of their outline, if it has one.
    area: float | None = None


@dataclass(frozen=True)
class AnnotatedImage:
    path: Path
    height: int
    width: int
    boxes: tuple[Box, ...]
    split: Split | None = None

    @property
    def targets(self) -> list[Box]:
        return [box for box in self.boxes if not box.difficult and not box.crowd]

    def relabelled(self, names: dict[str, str]) -> "AnnotatedImage":
        boxes = (replace(box, label=names.get(box.label, box.label)) for box in self.boxes)
        return replace(self, boxes=tuple(boxes))


@dataclass(frozen=True)
class AnnotatedSet:
    labels: tuple[str, ...]
    images: list[AnnotatedImage]


class Frame:
    """The photo that an annotation's coordinates refer to.

    That is the upright photo, unless the size that the annotation states shows that its tool
    ignored the EXIF orientation.
    """

    def __init__(self, path: Path, where: str, stated: tuple[float, float] = (0, 0)) -> None:
        self._path = path
        stored, orientation = _header(path)
        self._upright = stored[::-1] if orientation >= 5 else stored
        size: tuple[float, float] = stated if min(stated) > 0 else self._upright
        self.height, self.width = size
        sideways = (self.height - self.width) * (self._upright[0] - self._upright[1]) < 0
        if sideways and orientation < 5:
            raise InputError(
                f"{where} describes an image of {self.width:g} x {self.height:g}, but {path.name} "
                f"is {stored[1]} x {stored[0]}. Turn the image back, or annotate it again."
            )
        self._orientation = orientation if sideways else 1

    def edges(self, top: float, left: float, bottom: float, right: float) -> Edges:
        """A box in the annotation's pixels, clipped to the photo."""
        rows = [min(1.0, max(0.0, y / self.height)) for y in (top, bottom)]
        columns = [min(1.0, max(0.0, x / self.width)) for x in (left, right)]
        if self._orientation >= 5:
            rows, columns = columns, rows
        if self._orientation in (6, 7):
            columns = [1 - x for x in columns]
        if self._orientation in (7, 8):
            rows = [1 - y for y in rows]
        return min(rows), min(columns), max(rows), max(columns)

    def annotated(self, boxes: Iterable[Box], split: Split | None) -> AnnotatedImage:
        """A box with no area in the photo is a slip of the mouse, and is dropped."""
        kept = (b for b in boxes if b.edges[2] > b.edges[0] and b.edges[3] > b.edges[1])
        return AnnotatedImage(self._path, *self._upright, tuple(kept), split)


def _header(path: Path) -> tuple[tuple[int, int], int]:
    """The stored height and width, and the EXIF orientation."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            # Pillow would decode a whole PNG to look for EXIF after its pixels.
            tagged = image.format != "PNG" or "exif" in image.info
            orientation = image.getexif().get(ExifTags.Base.Orientation) if tagged else 1
            if image.format == "TIFF" or orientation not in range(1, 9):
                orientation = 1  # Pillow gives a TIFF's size upright already.
            return (image.height, image.width), int(orientation or 1)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        height, width, _ = read_image(path).shape  # Raises the error that names the cause.
        return (height, width), 1


def number(value: object, what: str, where: str) -> float:
    """A coordinate. Some tools write a decimal comma in some locales."""
    try:
        if math.isfinite(parsed := float(str(value).replace(",", "."))):
            return parsed
    except ValueError:
        pass
    found = "is missing" if value is None else f"is {str(value)[:40]!r}, not a number"
    raise InputError(f"{where}: {what} {found}. Correct it, or remove the object.")


def split_in(path: Path, root: Path) -> Split | None:
    """The split that a path names below `root`: train/, valid/, instances_val2017.json."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    words = (word for part in parts for word in re.findall("[a-z]+", part.lower()))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
