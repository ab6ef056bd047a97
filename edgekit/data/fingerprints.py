"""Recognising the images that a model was trained on, without keeping their pixels."""

import hashlib
from collections.abc import Iterable

import numpy as np

from edgekit.data.images import Pixels
from edgekit.info import SeenImages

DIGITS = 10
# Keeps the record in an exported file below 60 kB.
MOST_IN_AN_EXPORT = 6000


def fingerprint(image: Pixels) -> str:
    """A short hash of decoded pixels, so that renaming or re-tagging a file changes nothing."""
    return hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()[:DIGITS]


def pack(fingerprints: Iterable[str]) -> str:
    return "".join(sorted(set(fingerprints)))


def unpack(packed: str) -> set[str]:
    return {packed[start : start + DIGITS] for start in range(0, len(packed), DIGITS)}


def extend(seen: SeenImages, train: Iterable[str], val: Iterable[str]) -> SeenImages:
    """The record of a model that goes on to train on more images."""
    trained = unpack(seen.train).union(train)
    return SeenImages(pack(trained), pack(unpack(seen.val).union(val) - trained), seen.complete)


def abridge(seen: SeenImages) -> SeenImages:
    """A fair sample of a long record: enough to notice its data set, if not to filter it."""
    if len(seen.train) + len(seen.val) <= MOST_IN_AN_EXPORT * DIGITS:
        return seen
    half = MOST_IN_AN_EXPORT // 2 * DIGITS
    return SeenImages(seen.train[:half], seen.val[:half], complete=False)
