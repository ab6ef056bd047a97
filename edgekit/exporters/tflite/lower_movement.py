"""Lowerings of the graph's ends, and of operators that only move elements."""

import math
from collections.abc import Collection, Sequence
from itertools import groupby

import numpy as np
import onnx_ir as ir

from edgekit.exporters.tflite import layout as layouts
from edgekit.exporters.tflite.emitter import Emitter, Placed, lowers
from edgekit.exporters.tflite.layout import CHANNELS_LAST, MAX_RANK
from edgekit.exporters.tflite.program import Tensor, constant_tensor, integers
from edgekit.graph.builder import slice_ranges
from edgekit.graph.grids import Grid
from edgekit.graph.nodes import attribute, constant, inputs, result, shape, size, source

# XNNPACK declines a concatenation of more.
MOST_CONCATENATED = 4


def declare_input(e: Emitter, value: ir.Value) -> None:
    is_image = value.dtype == ir.DataType.UINT8
    dtype, grid = ("uint8", Grid(1.0, 0)) if is_image else ("float32", None)
    e.program.inputs.append(Tensor(shape(value), dtype, grid, name=str(value.name)))


@lowers("Input", "Pixels")
def _input(e: Emitter, node: ir.Node) -> Placed:
    tensor = next(t for t in e.program.inputs if t.name == source(node).name)
    if node.op_type == "Input":
        return Placed(tensor, layouts.plain(tensor.shape))
    converted = e.emit("QUANTIZE" if e.int8 else "DEQUANTIZE", [tensor], tensor.shape)
    return e.placed(converted, CHANNELS_LAST)


@lowers("Output")
def _output(e: Emitter, node: ir.Node) -> Placed:
    sizes = shape(result(node))
    tensor = e.get(source(node), layouts.plain(sizes), sizes)
    if tensor.data is not None or tensor in e.program.inputs + e.program.outputs:
        tensor = e.move("RESHAPE", [tensor, integers(sizes)], sizes)
    tensor.name = str(result(node).name)
    e.program.outputs.append(tensor)
    return Placed(tensor, layouts.plain(sizes))


@lowers("Constant")
def _constant(e: Emitter, node: ir.Node) -> Placed:
    return Placed(constant_tensor(attribute(node, "value")), layouts.plain(shape(result(node))))


@lowers("Reshape")
def _reshape(e: Emitter, node: ir.Node) -> Placed:
    layout = e.first_form(source(node)).layout
    return Placed(e.get(source(node), layout), layout)


@lowers("Transpose")
def _transpose(e: Emitter, node: ir.Node) -> Placed:
    x, perm = source(node), list(attribute(node, "perm"))
    pieces = e.pieces(x)
    relabelled = [piece._replace(axis=perm.index(piece.axis)) for piece in pieces]
    tensor = e.get(x, layouts.from_pieces(pieces, shape(x)))
    return Placed(tensor, layouts.from_pieces(relabelled, shape(result(node))))


class AxisFrame:
    """Dimensions in which some axes are whole. Above rank 4, the others are merged."""

    def __init__(self, e: Emitter, order: Sequence[int], whole: Collection[int]) -> None:
        self._e, self.order = e, order
        merging = len(order) > MAX_RANK
        runs = groupby(order, lambda axis: axis if axis in whole or not merging else None)
        self._groups = [list(run) for _, run in runs]

    def sizes(self, value: ir.Value) -> list[int]:
        return [math.prod(shape(value)[axis] for axis in group) for group in self._groups]

    def get(self, value: ir.Value) -> Tensor:
        return self._e.get(value, layouts.from_order(shape(value), self.order), self.sizes(value))

    def index(self, axis: int) -> int:
        return self._groups.index([axis])

    def pick(self, per_axis: Sequence[int]) -> list[int]:
        return [per_axis[group[0]] for group in self._groups]


def _changed_axes(node: ir.Node) -> list[int]:
    sizes = zip(shape(source(node)), shape(result(node)), strict=True)
    return [axis for axis, (before, after) in enumerate(sizes) if before != after]


@lowers("Slice")
def _slice(e: Emitter, node: ir.Node) -> Placed:
    frame = AxisFrame(e, e.order(source(node)), _changed_axes(node))
    ranges, sizes = slice_ranges(node), frame.sizes(result(node))
    starts, steps = frame.pick([r.start for r in ranges]), frame.pick([r.step for r in ranges])
    x = frame.get(source(node))
    if max(steps) == 1:
        return e.placed(e.move("SLICE", [x, integers(starts), integers(sizes)], sizes), frame.order)
    ends = [start + (n - 1) * step + 1 for start, n, step in zip(starts, sizes, steps, strict=True)]
    operands = [x, integers(starts), integers(ends), integers(steps)]
    return e.placed(e.move("STRIDED_SLICE", operands, sizes), frame.order)


@lowers("Take")
def _take(e: Emitter, node: ir.Node) -> Placed:
    axis = attribute(node, "axis")
    frame = AxisFrame(e, e.order(source(node)), [axis])
    operands = [frame.get(source(node)), integers(attribute(node, "indices"))]
    taken = e.move("GATHER", operands, frame.sizes(result(node)), axis=frame.index(axis))
    return e.placed(taken, frame.order)


def pad(e: Emitter, x: Tensor, amounts: Sequence[Sequence[int]]) -> Tensor:
    sizes = np.array(x.shape) + np.sum(amounts, axis=1)
    return e.move("PAD", [x, integers(amounts)], sizes) if np.any(amounts) else x


@lowers("Pad")
def _pad(e: Emitter, node: ir.Node) -> Placed:
    frame = AxisFrame(e, e.order(source(node)), _changed_axes(node))
    starts, ends = (frame.pick(side) for side in np.reshape(attribute(node, "pads"), (2, -1)))
    return e.placed(
        pad(e, frame.get(source(node)), list(zip(starts, ends, strict=True))), frame.order
    )


def concatenate(e: Emitter, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) > MOST_CONCATENATED:
        starts = range(0, len(parts), MOST_CONCATENATED)
        groups = [concatenate(e, parts[i : i + MOST_CONCATENATED], axis) for i in starts]
        return concatenate(e, groups, axis)
    sizes = list(parts[0].shape)
    sizes[axis] = sum(part.shape[axis] for part in parts)
    return parts[0] if len(parts) == 1 else e.move("CONCATENATION", parts, sizes, axis=axis)


@lowers("Concat")
def _concat(e: Emitter, node: ir.Node) -> Placed:
    axis = attribute(node, "axis")
    largest = max(inputs(node), key=lambda value: (constant(value) is None, size(value)))
    frame = AxisFrame(e, e.order(largest), [axis])
    parts = [frame.get(value) for value in inputs(node)]
    return e.placed(concatenate(e, parts, frame.index(axis)), frame.order)
