"""Photos decoded once and kept small on disk, so that training never waits for a decoder."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from edgekit.data.fingerprints import fingerprint
from edgekit.data.images import Pixels, map_images
from edgekit.data.preprocessing import fit_image
from edgekit.info import Preprocessing

THUMBNAIL_SIDE = 16


class ImageCache:
    """`cache[i]` is `paths[i]` fitted by `rule`. Memory use does not grow with the pixels."""

    def __init__(self, paths: Sequence[Path], rule: Preprocessing, file: Path) -> None:
        self._file = file
        self._shape = (rule.height, rule.width, rule.channels)
        self.fingerprints: list[str] = []
        self.thumbnails: list[Pixels] = []

        def load(image: Pixels) -> tuple[Pixels, str]:
            return fit_image(image, rule), fingerprint(image)

        with file.open("wb") as store:
            for fitted, digest in map_images(load, paths, "Reading images"):
                store.write(fitted.data)
                self.fingerprints.append(digest)
                size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
                thumbnail = cv2.resize(fitted, size, interpolation=cv2.INTER_AREA)
                self.thumbnails.append(np.asarray(thumbnail))

    def __getitem__(self, index: int) -> Pixels:
        size = int(np.prod(self._shape))
        return np.fromfile(self._file, np.uint8, size, offset=index * size).reshape(self._shape)
