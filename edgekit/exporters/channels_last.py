"""Integer layers recast as convolutions on another view of the same channels-last memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.grids import Grid, grid_of
from edgekit.graph.nodes import attribute, attributes, result, shape, source

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


class _Moves:
    """Moves integers, which keep their grid.

    Builder's own methods would merge a move with the one before it, which may be in float.
    """

    def __init__(self, b: Builder, grid: Grid) -> None:
        self._b, self._marks = b, {"int8": 1, "step": grid.step, "zero": grid.zero}

    def _add(self, operator: str, x: ir.Value, sizes: Sequence[int], **settings: Any) -> ir.Value:
        return self._b.add(operator, [x], sizes, **settings, **self._marks)

    def transpose(self, x: ir.Value, perm: list[int]) -> ir.Value:
        return self._add("Transpose", x, [shape(x)[axis] for axis in perm], perm=perm)

    def reshape(self, x: ir.Value, sizes: Sequence[int]) -> ir.Value:
        return x if tuple(sizes) == shape(x) else self._add("Reshape", x, sizes)

    def to_width(self, x: ir.Value, width: int) -> ir.Value:
        """Cut a channels-last tensor on the right, or fill it there with zeros."""
        batch, height, present, channels = shape(x)
        sizes = (batch, height, width, channels)
        if width < present:
            return self._add("Slice", x, sizes, starts=[0] * 4, steps=[1] * 4)
        pads = [0, 0, 0, 0, 0, 0, width - present, 0]
        return self._add("Pad", x, sizes, pads=pads) if width > present else x


def linear_as_conv(b: Builder, node: ir.Node) -> ir.Value:
    x, weight = source(node), attribute(node, "weight")
    before, after = _Moves(b, grid_of(x)), _Moves(b, grid_of(result(node)))
    sides = shape(x)[:-1] if len(shape(x)) == 4 else (1, 1, math.prod(shape(x)[:-1]))
    y = b.add(
        "Conv",
        [before.transpose(before.reshape(x, (*sides, weight.shape[1])), TO_CHANNELS_FIRST)],
        (sides[0], len(weight), *sides[1:]),
        **attributes(node)
        | {"weight": weight[..., None, None], "groups": 1, "pads": [0] * 4}
        | {"strides": [1, 1], "dilations": [1, 1]},
    )
    return after.reshape(after.transpose(y, TO_CHANNELS_LAST), shape(result(node)))


def is_plain(conv: ir.Node) -> bool:
    return attribute(conv, "groups") == 1 and max(attribute(conv, "dilations")) == 1


def can_read_runs(node: ir.Node, run: int) -> bool:
    return is_plain(node) and run % attribute(node, "strides")[1] == 0


def conv_on_pixel_runs(b: Builder, node: ir.Node, run: int) -> ir.Value:
    """Read `run` neighbouring pixels as the channels of one, and write those of its strides.

    The weights gain zeros, but kernels waste more than that on a few channels.
    """
    x, weight = source(node), attribute(node, "weight").transpose(TO_CHANNELS_LAST)
    (row_stride, stride), (top, left, bottom, _) = (attribute(node, n) for n in ("strides", "pads"))
    (batch, channels, height, width), (_, outputs, rows, columns) = shape(x), shape(result(node))
    # Zero taps on the left make the padding whole runs, which the runtimes add for nothing.
    starts = range(-left % run, -left % run + run, stride)
    taps = math.ceil((starts[-1] + weight.shape[2]) / run)
    spread = np.zeros((len(starts), *weight.shape[:2], taps * run, channels), weight.dtype)
    for own, start in zip(spread, starts, strict=True):
        own[:, :, start : start + weight.shape[2]] = weight
    written, margin = math.ceil(columns / len(starts)), math.ceil(left / run)
    needed = written + taps - 1 - margin
    read = max(1, min(needed, math.ceil(width / run)))

    before, after = _Moves(b, grid_of(x)), _Moves(b, grid_of(result(node)))
    pixels = before.to_width(before.transpose(x, TO_CHANNELS_LAST), read * run)
    runs = before.reshape(pixels, (batch, height, read, run * channels))
    written += max(0, read - needed)
    y = b.like(
        node,
        [before.transpose(runs, TO_CHANNELS_FIRST)],
        (batch, len(starts) * outputs, rows, written),
        weight=spread.reshape(-1, weight.shape[1], taps, run * channels).transpose(
            TO_CHANNELS_FIRST
        ),
        **{name: np.tile(attribute(node, name), len(starts)) for name in ("bias", "weight_steps")},
        strides=[row_stride, 1],
        pads=[top, margin, bottom, max(0, needed - read)],
    )
    if shape(y) == shape(result(node)):
        return y
    y = after.transpose(y, TO_CHANNELS_LAST)
    y = after.reshape(y, (batch, rows, written * len(starts), outputs))
    return after.transpose(after.to_width(y, columns), TO_CHANNELS_FIRST)
