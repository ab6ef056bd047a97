"""Finding and decoding photos."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from edgekit.data.prefetch import prefetched
from edgekit.errors import InputError, first_line
from edgekit.progress import track

Pixels = NDArray[np.uint8]
Result = TypeVar("Result")

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm"}
IMAGE_SUFFIXES |= {".pgm", ".gif", ".avif", ".heic", ".heif"}
MAX_IMAGE_PIXELS = 120_000_000
MOST_DECODERS = 8


def is_stray(name: str) -> bool:
    """Whether an operating system or an archiver made this file or folder."""
    return name.startswith(".") or name in {"__MACOSX", "@eaDir", "__pycache__"}


def find_images(folder: Path) -> list[Path]:
    return find_files(folder, IMAGE_SUFFIXES)


def find_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """Every such file in and under `folder`, in the same order on every system."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not is_stray(name) and os.path.realpath(Path(parent, name)) not in visited
        ]
        paths = (Path(parent, name) for name in names if not is_stray(name))
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(found, key=Path.as_posix)


def map_images(
    function: Callable[[Pixels], Result], paths: Sequence[Path], description: str
) -> Iterator[Result]:
    """`function` of each photo in order, decoded a few ahead on other threads."""
    threads = min(MOST_DECODERS, os.cpu_count() or 1)
    results = prefetched(lambda path: function(read_image(path)), paths, threads)
    return track(results, description, len(paths))


def read_image(path: Path) -> Pixels:
    """The photo as a viewer shows it: upright, 8-bit RGB, [H, W, 3]. Alpha is dropped."""
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey to white instead of scaling it.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            # A palette with transparency converts without a warning only by way of RGBA.
            return np.asarray(
                (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
            )
    except Image.DecompressionBombError as error:
        limit = MAX_IMAGE_PIXELS // 1_000_000
        raise InputError(f"{path} has more than {limit} megapixels. Scale it down.") from error
    except FileNotFoundError as error:
        raise InputError(f"There is no image at {path}. Check the path.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot read the image {path}: {first_line(error)}. "
            "Remove it, or save it again as JPEG or PNG."
        ) from error
