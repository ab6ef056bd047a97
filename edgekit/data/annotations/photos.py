"""Finding the photo that an annotation names, wherever the data set was made."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from edgekit.data.images import IMAGE_SUFFIXES, find_images
from edgekit.data.text import clean_label
from edgekit.errors import InputError

# Where photos lie when they are beside the folder of annotations.
SIBLING_FOLDERS = ("images", "jpegimages", "img", "train", "val", "test")


def stem_key(name: str) -> str:
    path = PurePosixPath(clean_label(name).replace("\\", "/").casefold())
    return path.stem if path.suffix in IMAGE_SUFFIXES else path.name


def _shared_start(left: Sequence[str], right: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, left, right)))


class Photos:
    """The photos under `images` if given; else under `root`; else in folders beside `root`."""

    def __init__(self, root: Path, images: Path | None) -> None:
        self._root, self._images = root, images

    @cached_property
    def paths(self) -> list[Path]:
        if self._images:
            return find_images(self._images)
        return find_images(self._root) or [
            path
            for folder in sorted(self._root.resolve().parent.iterdir())
            if folder.name.lower().startswith(SIBLING_FOLDERS)
            for path in find_images(folder)
        ]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.paths:
            index[stem_key(path.name)].append(path)
        return dict(index)

    def find(self, name: str, near: Path) -> Path | None:
        """Of several with the name's stem, the one that best fits the name, then `near`."""
        wanted = name.replace("\\", "/").casefold().split("/")[::-1]
        hints = near.as_posix().casefold()

        def fit(path: Path) -> tuple[bool, int, int, int, bool]:
            parts = [part.casefold() for part in path.parts][::-1]
            return (
                # VOC's masks share their photo's stem.
                not path.parent.name.startswith("Segmentation"),
                _shared_start(parts[1:], wanted[1:]),
                _shared_start(path.parts, near.parts),
                sum(part in hints for part in parts[1:]),
                parts[0] == wanted[0],
            )

        return max(self._by_stem.get(stem_key(name), []), key=fit, default=None)

    def require(self, name: str, near: Path, where: str) -> Path:
        if path := self.find(name, near):
            return path
        raise InputError(
            f"{where}: there is no image {name!r} under {self._images or self._root}. "
            "Add it, or give the photos' folder with --images."
        )
