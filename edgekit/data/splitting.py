"""Dividing a data set into train, val and test, with copies of one photo on one side."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import radius_neighbors_graph

from edgekit.data.image_cache import ImageCache
from edgekit.data.labelled import Split
from edgekit.errors import some_of
from edgekit.progress import note

HELD_OUT_SHARE = 0.15
# Between unit vectors; a resized or recompressed copy lies well inside it.
COPY_DISTANCE = 0.08


def copy_groups(cache: ImageCache) -> list[str]:
    """For each image, a name that it shares with its copies, even resized or recompressed ones."""
    thumbnails = np.stack(cache.thumbnails).astype(np.float32)
    centred = (thumbnails - thumbnails.mean((1, 2), keepdims=True)).reshape(len(thumbnails), -1)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
    _, components = connected_components(radius_neighbors_graph(unit, COPY_DISTANCE))
    members = defaultdict(list)
    for component, digest in zip(components, cache.fingerprints, strict=True):
        members[component].append(digest)
    # A large group is a fixed camera's scene rather than copies; there, only equal pixels count.
    largest = max(8, len(unit) // 50)
    names = {key: min(found) for key, found in members.items() if len(set(found)) <= largest}
    return [names.get(c, digest) for c, digest in zip(components, cache.fingerprints, strict=True)]


def complete_splits(
    given: Sequence[Split | None], strata: Sequence[str], cache: ImageCache, seed: int
) -> list[Split]:
    """Keep the splits that were given, and carve the missing ones out of the training images.

    Data with no splits gets val and test; data with no val gets val. Each stratum (a class)
    gives its share, and always keeps something to train on.
    """
    splits: list[Split] = [split or "train" for split in given]
    if "val" in given:
        return splits
    wanted: list[Split] = ["val"] if any(given) else ["val", "test"]
    groups = defaultdict(list)
    for index, name in enumerate(copy_groups(cache)):
        if splits[index] == "train":
            groups[name].append(index)
    by_stratum = defaultdict(list)
    for name in sorted(groups):
        by_stratum[strata[groups[name][0]]].append(groups[name])
    rng = np.random.default_rng(seed)
    for stratum in sorted(by_stratum):
        remaining = [by_stratum[stratum][i] for i in rng.permutation(len(by_stratum[stratum]))]
        count = max(1, round(HELD_OUT_SHARE * len(remaining)))
        for split in wanted:
            for _ in range(min(count, len(remaining) - 1)):
                for index in remaining.pop():
                    splits[index] = split
    return splits


def warn_of_leaks(images: Iterable[tuple[Path, Split, str]]) -> None:
    """Say if a photo, known by its fingerprint, is in two splits."""
    first: dict[str, tuple[Path, Split]] = {}
    leaks = []
    for path, split, digest in images:
        other, other_split = first.setdefault(digest, (path, split))
        if other_split != split:
            leaks.append(f"{other} ({other_split}) = {path} ({split})")
    if leaks:
        note(
            f"Warning: identical images are in two splits, which flatters the scores. Remove one "
            f"of each pair: {some_of(leaks, 3)}."
        )
