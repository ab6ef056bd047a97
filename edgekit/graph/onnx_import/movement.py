"""Operators that move elements without changing them."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import Array, shape
from edgekit.graph.onnx_import.arithmetic import combine
from edgekit.graph.onnx_import.call import Call, UnsupportedError, converts

MOST_SLICES_FOR_A_GATHER = 4


@converts("Shape")
def _shape(call: Call) -> Array:
    return np.array(call.shape[call.setting("start") : call.setting("end")], np.int64)


@converts("Size")
def _size(call: Call) -> Array:
    return np.array(math.prod(call.shape), np.int64)


@converts("Reshape")
def _reshape(call: Call) -> ir.Value:
    sizes = call.integers(1)
    return call.b.reshape(call.x, [n or call.shape[axis] for axis, n in enumerate(sizes)])


@converts("Flatten")
def _flatten(call: Call) -> ir.Value:
    return call.b.reshape(call.x, (math.prod(call.shape[: call.setting("axis", 1)]), -1))


@converts("Squeeze", "Unsqueeze")
def _squeeze(call: Call) -> ir.Value:
    axes, dummy = tuple(call.integers(1, "axes")), np.broadcast_to(0, call.shape)
    if call.node.op_type == "Squeeze":
        return call.b.reshape(call.x, dummy.squeeze(axes or None).shape)
    return call.b.reshape(call.x, np.expand_dims(dummy, axes).shape)


@converts("Transpose")
def _transpose(call: Call) -> ir.Value:
    return call.b.transpose(call.x, call.setting("perm", range(call.rank)[::-1]))


def gather(b: Builder, x: ir.Value, axis: int, indices: Array) -> ir.Value:
    """Slices, where a few of them do: runtimes copy runs much faster than single elements."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) > MOST_SLICES_FOR_A_GATHER:
        return b.take(x, axis, indices)
    return b.concat([b.take(x, axis, run) for run in runs], axis)


@converts("Slice")
def _slice(call: Call) -> ir.Value:
    starts, ends = call.integers(1), call.integers(2)
    axes, steps = call.integers(3) or range(len(starts)), call.integers(4) or [1] * len(starts)
    x = call.x
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis %= call.rank
        kept = range(call.shape[axis])[start:end:step]
        x = call.b.slice(x, {axis: kept}) if step > 0 else call.b.take(x, axis, kept)
    return x


def _pieces(call: Call, sizes: list[int]) -> list[ir.Value]:
    bounds = pairwise(accumulate(sizes, initial=0))
    return [call.b.slice(call.x, {call.axis(): range(start, end)}) for start, end in bounds]


def _chunks(length: int, chunk: int) -> list[int]:
    return [min(chunk, length - start) for start in range(0, length, chunk)]


@converts("Split")
def _split(call: Call) -> tuple[ir.Value, ...]:
    length = call.shape[call.axis()]
    even = _chunks(length, math.ceil(length / len(call.node.outputs)))
    return tuple(_pieces(call, call.integers(1, "split") or even))


@converts("SplitToSequence")
def _split_to_sequence(call: Call) -> list[ir.Value]:
    axis, split = call.axis(), call.optional(1)
    if split is not None and split.ndim:
        return _pieces(call, call.integers(1))
    pieces = _pieces(call, _chunks(call.shape[axis], 1 if split is None else int(split)))
    if split is not None or call.setting("keepdims", 1):
        return pieces
    return [call.b.reshape(piece, call.shape[:axis] + call.shape[axis + 1 :]) for piece in pieces]


@converts("SequenceAt")
def _sequence_at(call: Call) -> Any:
    return call.arguments[0][call.integers(1)[0]]


@converts("SequenceConstruct")
def _sequence(call: Call) -> list[Any]:
    return call.arguments


@converts("Concat")
def _concat(call: Call) -> ir.Value:
    parts = [call.b.value(argument) for argument in call.arguments]
    parts = [part for part in parts if math.prod(shape(part))]
    return call.b.concat(parts, call.setting("axis") % len(shape(parts[0])))


@converts("Gather")
def _gather(call: Call) -> ir.Value:
    axis, indices = call.axis(), call.constant(1)
    taken = gather(call.b, call.x, axis, indices.ravel() % call.shape[axis])
    return call.b.reshape(taken, call.shape[:axis] + indices.shape + call.shape[axis + 1 :])


def _take_flat(b: Builder, x: ir.Value, chosen: Array) -> ir.Value:
    return b.reshape(gather(b, b.reshape(x, [-1]), 0, chosen.ravel()), chosen.shape)


def _flat_positions(call: Call, indices: Array) -> Array:
    """The position of each row of `indices` among the leading axes that it addresses."""
    leading = call.shape[: indices.shape[-1]]
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), leading, "wrap"))


@converts("GatherND")
def _gather_nd(call: Call) -> ir.Value:
    if call.setting("batch_dims"):
        raise UnsupportedError("with batch dimensions")
    indices = call.constant(1)
    rest = call.shape[indices.shape[-1] :]
    rows = call.b.reshape(call.x, (-1, *rest))
    taken = gather(call.b, rows, 0, _flat_positions(call, indices).ravel())
    return call.b.reshape(taken, indices.shape[:-1] + rest)


@converts("GatherElements")
def _gather_elements(call: Call) -> ir.Value:
    indices = call.constant(1)
    grid = np.indices(indices.shape)
    grid[call.axis()] = indices
    return _take_flat(
        call.b, call.x, np.asarray(np.ravel_multi_index(tuple(grid), call.shape, "wrap"))
    )


@converts("ScatterND")
def _scatter(call: Call) -> ir.Value:
    """Assignment to part of a tensor: each row comes from the old rows or the new ones."""
    if call.setting("reduction", "none") != "none":
        raise UnsupportedError("that accumulates")
    b, indices = call.b, call.constant(1)
    rest = call.shape[indices.shape[-1] :]
    old, new = (b.reshape(b.value(call.arguments[i]), (-1, *rest)) for i in (0, 2))
    count = shape(old)[0]
    origins = np.arange(count)
    origins[_flat_positions(call, indices).ravel()] = count + np.arange(shape(new)[0])
    breaks = (np.diff(origins) != 1) | (origins[1:] == count)
    runs = np.split(origins, np.flatnonzero(breaks) + 1)
    if len(runs) > MOST_SLICES_FOR_A_GATHER:
        return b.reshape(b.take(b.concat([old, new], 0), 0, origins), call.shape)
    parts = [b.take(old, 0, run) if run[0] < count else b.take(new, 0, run - count) for run in runs]
    return b.reshape(b.concat(parts, 0), call.shape)


@converts("Expand")
def _expand(call: Call) -> ir.Value:
    sizes = np.broadcast_shapes(call.shape, tuple(call.integers(1)))
    x = call.b.reshape(call.x, (1,) * (len(sizes) - call.rank) + call.shape)
    return x if shape(x) == sizes else call.b.add("Expand", [x], sizes)


@converts("Tile")
def _tile(call: Call) -> ir.Value:
    x = call.x
    for axis, repeats in enumerate(call.integers(1)):
        x = call.b.concat([x] * repeats, axis)
    return x


@converts("Trilu")
def _triangle(call: Call) -> ir.Value:
    keep = np.triu if call.setting("upper", 1) else np.tril
    return combine(call.b, "Mul", call.x, keep(np.ones(call.shape[-2:]), *call.integers(1)))


@converts("Pad")
def _pad(call: Call) -> ir.Value:
    b, x, mode, amounts = call.b, call.x, call.setting("mode", "constant"), call.integers(1)
    axes = [axis % call.rank for axis in call.integers(3) or range(call.rank)]
    fill = call.optional(2)
    zeros = [0] * (2 * call.rank)
    for axis, start, end in zip(axes, amounts, amounts[len(axes) :], strict=False):
        x = b.slice(x, {axis: range(max(-start, 0), call.shape[axis] - max(-end, 0))})
        start, end, length = max(start, 0), max(end, 0), shape(x)[axis]
        if mode != "constant":
            order = np.pad(np.arange(length), (start, end), mode)
            before, after = order[:start], order[start + length :]
            borders = [[gather(b, x, axis, part)] if len(part) else [] for part in (before, after)]
            x = b.concat([*borders[0], x, *borders[1]], axis)
        elif fill is not None and fill.any():
            sides = [(*shape(x)[:axis], n, *shape(x)[axis + 1 :]) for n in (start, end)]
            x = b.concat([np.full(sides[0], fill), x, np.full(sides[1], fill)], axis)
        else:
            zeros[axis], zeros[call.rank + axis] = start, end
    return b.pad(x, zeros)


@converts("DepthToSpace")
def _depth_to_space(call: Call) -> ir.Value:
    b, k, (n, c, h, w) = call.b, call.setting("blocksize"), call.shape
    if call.setting("mode", "DCR") == "DCR":
        y = b.transpose(b.reshape(call.x, (n, k, k, c // k**2, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        y = b.transpose(b.reshape(call.x, (n, c // k**2, k, k, h, w)), (0, 1, 4, 2, 5, 3))
    return b.reshape(y, (n, c // k**2, h * k, w * k))


@converts("SpaceToDepth")
def _space_to_depth(call: Call) -> ir.Value:
    b, k, (n, c, h, w) = call.b, call.setting("blocksize"), call.shape
    y = b.transpose(b.reshape(call.x, (n, c, h // k, k, w // k, k)), (0, 3, 5, 1, 2, 4))
    return b.reshape(y, (n, c * k * k, h // k, w // k))
