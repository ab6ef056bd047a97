"""How a tensor's elements lie in memory, apart from the shape that the model gives it.

A layout lists the dimensions of the memory, outermost first, each with the distance between its
elements in the model's own order. A reshape therefore leaves it unchanged and a transpose only
relabels it, at any rank. Data moves only when an operator needs another layout.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate, groupby
from operator import mul
from typing import NamedTuple, TypeVar

import numpy as np

from edgekit.graph.nodes import Array, Shape

Layout = tuple[tuple[int, int], ...]
Key = TypeVar("Key", bound=Hashable)

CHANNELS_LAST = (0, 2, 3, 1)
MAX_RANK = 4


class Piece(NamedTuple):
    """A dimension of the memory that lies within one axis; `step` counts along that axis."""

    axis: int
    size: int
    step: int


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def from_pieces(pieces: Iterable[Piece], shape: Shape) -> Layout:
    """Pieces of axes that have size 1 in `shape` are left out."""
    strides = _strides(shape)
    dimensions: list[tuple[int, int]] = []
    for axis, size, step in pieces:
        if shape[axis] > 1 and size > 1:
            stride = step * strides[axis]
            if dimensions and dimensions[-1][1] == stride * size:
                size *= dimensions.pop()[0]
            dimensions.append((size, stride))
    return tuple(dimensions)


def from_order(shape: Shape, order: Iterable[int]) -> Layout:
    return from_pieces((Piece(axis, shape[axis], 1) for axis in order), shape)


def plain(shape: Shape) -> Layout:
    return from_order(shape, range(len(shape)))


def _cut(layout: Layout, bounds: Iterable[int]) -> list[tuple[int, int]] | None:
    descending = sorted(set(bounds), reverse=True)
    dimensions = []
    for size, stride in layout:
        top = size * stride
        for bound in [*(b for b in descending if stride < b < top), stride]:
            if top % bound or bound % stride:
                return None
            dimensions.append((top // bound, bound))
            top = bound
    return dimensions


def to_pieces(layout: Layout, shape: Shape) -> list[Piece]:
    """`layout` divided among the axes of `shape`; the plain layout where it does not divide."""
    strides = _strides(shape)
    dimensions = _cut(layout, strides)
    if dimensions is None:
        return to_pieces(plain(shape), shape)
    axes = [next(a for a, s in enumerate(strides) if s <= stride) for _, stride in dimensions]
    return [
        Piece(a, n, stride // strides[a]) for a, (n, stride) in zip(axes, dimensions, strict=True)
    ]


def nearest_order(layout: Layout, shape: Shape) -> list[int]:
    """An order of whole axes that is `layout`, or else resembles it."""
    rank = len(shape)
    if rank == 4 and layout == from_order(shape, CHANNELS_LAST):
        return list(CHANNELS_LAST)
    positions = {piece.axis: index for index, piece in enumerate(to_pieces(layout, shape))}
    order = sorted(positions, key=positions.__getitem__)
    for axis in range(rank):
        if axis not in positions:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return order


def transposition(have: Layout, want: Layout) -> tuple[list[int], list[int]] | None:
    """The shape and permutation of lowest rank that turn one layout into the other, if any do."""
    bounds = [stride for _, stride in have + want]
    before, after = _cut(have, bounds), _cut(want, bounds)
    if before is None or after is None or set(before) != set(after):
        return None
    perm = [before.index(dimension) for dimension in after]
    runs = [[i for _, i in run] for _, run in groupby(enumerate(perm), lambda p: p[1] - p[0])]
    in_memory = sorted(runs)
    sizes = [math.prod(before[i][0] for i in run) for run in in_memory]
    return sizes, [in_memory.index(run) for run in runs]


def arrange(array: Array, layout: Layout) -> Array:
    """A constant's elements in the order of `layout`."""
    flat = np.ascontiguousarray(array).ravel()
    sizes, strides = [n for n, _ in layout], [s * flat.itemsize for _, s in layout]
    return np.lib.stride_tricks.as_strided(flat, sizes, strides).flatten()


def frame(
    pieces: Sequence[Piece], role: Callable[[int], Key], current: Shape
) -> list[tuple[int, Key]]:
    """Dimensions for an operator that treats alike all axes of one role.

    They are the tensor's `current` ones where those will do, which saves a reshape.
    """
    grouped = groupby(pieces, lambda piece: role(piece.axis))
    runs = [(math.prod(piece.size for piece in run), key) for key, run in grouped]
    ends, reached = list(accumulate((n for n, _ in runs), mul)), list(accumulate(current, mul))
    if not runs or not reached or len(current) > MAX_RANK or not set(ends) <= set(reached):
        return runs
    keys = [
        next(key for (_, key), end in zip(runs, ends, strict=True) if at <= end) for at in reached
    ]
    return list(zip(current, keys, strict=True))
