"""Convolutions, pools and resizes. The graph has them in two dimensions only."""

import math
from functools import reduce

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from edgekit.graph.builder import Builder, window_count, window_coverage
from edgekit.graph.nodes import Array, shape
from edgekit.graph.onnx_import.call import Call, UnsupportedError, converts
from edgekit.graph.resampling import resample


def _per_axis(call: Call, name: str, default: int = 1) -> list[int]:
    return list(call.setting(name, [default] * (call.rank - 2)))


def _pads(call: Call, kernel: list[int]) -> tuple[list[int], list[int]]:
    mode, count = call.setting("auto_pad", "NOTSET"), call.rank - 2
    if not mode.startswith("SAME"):
        pads = list(call.setting("pads", [0] * 2 * count))
        return pads[:count], pads[count:]
    strides, dilations = _per_axis(call, "strides"), _per_axis(call, "dilations")
    totals = [
        max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n)
        for n, k, s, d in zip(call.shape[2:], kernel, strides, dilations, strict=True)
    ]
    small, large = [t // 2 for t in totals], [t - t // 2 for t in totals]
    return (small, large) if mode == "SAME_UPPER" else (large, small)


@converts("Conv")
def _conv(call: Call) -> ir.Value:
    b, x, weight, bias = call.b, call.x, call.constant(1), call.optional(2)
    strides, dilations = _per_axis(call, "strides"), _per_axis(call, "dilations")
    starts, ends = _pads(call, list(weight.shape[2:]))
    if call.rank == 3:
        row = b.reshape(x, (*call.shape[:2], 1, -1))
        pads = [0, *starts, 0, *ends]
        y = b.conv(row, weight[:, :, None], bias, [1, *strides], pads, [1, *dilations])
        return b.reshape(y, (*shape(y)[:2], -1))
    if call.rank == 4:
        return b.conv(x, weight, bias, strides, starts + ends, dilations)
    # Three dimensions: depth becomes the batch, with one convolution for each depth tap.
    batch, channels, _, height, width = call.shape
    x = b.pad(b.swap(x, 1, 2), [0, starts[0], 0, 0, 0, 0, ends[0], 0, 0, 0])
    depth = window_count(shape(x)[1], (weight.shape[2] - 1) * dilations[0] + 1, strides[0])
    taps = []
    for tap in range(weight.shape[2]):
        kept = range(tap * dilations[0], shape(x)[1], strides[0])[:depth]
        frames = b.reshape(b.slice(x, {1: kept}), (-1, channels, height, width))
        settings = strides[1:], starts[1:] + ends[1:], dilations[1:]
        taps.append(b.conv(frames, weight[:, :, tap], None if tap else bias, *settings))
    y = reduce(lambda left, right: b.broadcast("Add", left, right), taps)
    return b.swap(b.reshape(y, (batch, depth, *shape(y)[1:])), 1, 2)


@converts("ConvTranspose")
def _conv_transpose(call: Call) -> ir.Value:
    automatic = call.setting("output_shape") or call.setting("auto_pad", "").startswith("SAME")
    if call.rank > 4 or automatic:
        raise UnsupportedError("in three dimensions or with automatic padding")
    b, weight, groups = call.b, call.constant(1), call.setting("group", 1)
    lift = 4 - call.rank
    x = b.reshape(call.x, (*call.shape[:2], *[1] * lift, *call.shape[2:]))
    weight = weight[:, :, None] if lift else weight
    strides, dilations = ([1] * lift + _per_axis(call, n) for n in ("strides", "dilations"))
    extras = [0] * lift + _per_axis(call, "output_padding", 0)
    starts, ends = ([0] * lift + pads for pads in _pads(call, []))
    # Groups, dilation and output padding all become zeros in one dense kernel.
    spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
    sides = [spans[i] + max(0, extras[i] - ends[i]) for i in (0, 1)]
    ins, outs = len(weight) // groups, weight.shape[1]
    dense = np.zeros((outs * groups, len(weight), *sides), np.float32)
    for g in range(groups):
        block = dense[g * outs : (g + 1) * outs, g * ins : (g + 1) * ins]
        taps = block[..., : spans[0] : dilations[0], : spans[1] : dilations[1]]
        taps[:] = weight[g * ins : (g + 1) * ins].swapaxes(0, 1)
    y = b.conv_transpose(x, dense, call.optional(2), strides)
    kept = {2 + i: range(starts[i], shape(y)[2 + i] - max(0, ends[i] - extras[i])) for i in (0, 1)}
    y = b.slice(y, kept)
    return b.reshape(y, (*shape(y)[:2], *shape(y)[2 + lift :]))


@converts("MaxPool", "AveragePool")
def _pool(call: Call) -> ir.Value:
    kernel = list(call.setting("kernel_shape"))
    settings = zip(
        kernel,
        _per_axis(call, "strides"),
        _per_axis(call, "dilations"),
        *_pads(call, kernel),
        strict=True,
    )
    axes = list(settings)
    b, x, still = call.b, call.x, (1, 1, 1, 0, 0)
    if call.rank == 4:
        return _pool_plane(call, x, axes)
    batch, channels, *sides = call.shape
    if call.rank == 3:
        y = _pool_plane(call, b.reshape(x, (batch, channels, 1, -1)), [still, *axes])
        return b.reshape(y, (batch, channels, -1))
    planes = _pool_plane(call, b.reshape(x, (batch, -1, *sides[1:])), axes[1:])
    y = _pool_plane(call, b.reshape(planes, (batch, channels, sides[0], -1)), [axes[0], still])
    return b.reshape(y, (*shape(y)[:3], *shape(planes)[2:]))


def _pool_plane(call: Call, x: ir.Value, axes: list[tuple[int, int, int, int, int]]) -> ir.Value:
    b, operator, sides = call.b, call.node.op_type, shape(x)[2:]
    kernel, strides, dilations, starts, ends = map(list, zip(*axes, strict=True))
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    overhang = [0, 0]
    for i in (0, 1):
        spare = (sides[i] + starts[i] + ends[i] - spans[i]) % strides[i]
        # ceil_mode adds a partial window, if that starts on data.
        if call.setting("ceil_mode") and spare and ends[i] + strides[i] < spans[i] + spare:
            overhang[i] = strides[i] - spare
    pads = [*starts, ends[0] + overhang[0], ends[1] + overhang[1]]
    if max(dilations) > 1:
        if operator != "MaxPool":
            raise UnsupportedError("with dilation")
        return _dilated_max_pool(b, x, kernel, strides, dilations, pads)
    if kernel == list(sides) and not any(pads):
        return b.reduce("Amax" if operator == "MaxPool" else "Mean", x, (2, 3))
    if operator == "MaxPool" or not call.setting("count_include_pad"):
        return b.pool(operator, x, kernel, strides, pads)
    padded = b.pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]])
    counted = [sides[i] + starts[i] + ends[i] for i in (0, 1)]
    coverage = window_coverage(counted, kernel, strides, [0, 0, *overhang])
    return b.affine(b.pool(operator, padded, kernel, strides), 1 / coverage)


def _dilated_max_pool(
    b: Builder,
    x: ir.Value,
    kernel: list[int],
    strides: list[int],
    dilations: list[int],
    pads: list[int],
) -> ir.Value:
    for i in (0, 1):
        length, span = shape(x)[2 + i], (kernel[i] - 1) * dilations[i] + 1
        count = window_count(length + pads[i] + pads[2 + i], span, strides[i])
        taps = (
            np.arange(count) * strides[i] - pads[i] + dilations[i] * np.arange(kernel[i])[:, None]
        )
        # A tap on the padding repeats one of its window's real taps, which changes no maximum.
        real = (taps >= 0) & (taps < length)
        taps = np.where(real, taps, taps[real.argmax(0), np.arange(count)].clip(0, length - 1))
        shifted = [b.take(x, 2 + i, row) for row in taps]
        x = reduce(lambda left, right: b.broadcast("Max", left, right), shifted)
    return x


@converts("Resize")
def _resize(call: Call) -> ir.Value:
    axes = [axis % call.rank for axis in call.setting("axes", range(call.rank))]
    by_size = len(call.integers(3)) > 0
    targets = dict(zip(axes, call.constant(3 if by_size else 2), strict=True))
    if call.setting("keep_aspect_ratio_policy", "stretch") != "stretch" or "crop" in call.setting(
        "coordinate_transformation_mode", ""
    ):
        raise UnsupportedError("that crops or keeps the aspect ratio")
    matrices = [
        _resize_matrix(call, length, targets[axis], by_size)
        if targets.get(axis) not in (None, length if by_size else 1)
        else None
        for axis, length in enumerate(call.shape)
    ]
    b, x = call.b, call.x
    if call.rank == 4 and matrices[0] is None and matrices[1] is None:
        rows, columns = (np.eye(call.shape[i]) if (m := matrices[i]) is None else m for i in (2, 3))
        return resample(b, x, rows, columns)
    for axis, matrix in enumerate(matrices):
        if matrix is not None:
            x = b.swap(b.linear(b.swap(x, axis, -1), matrix), axis, -1)
    return x


def _resize_matrix(call: Call, length: int, target: float, by_size: bool) -> Array:
    """What ONNX's reference implementation of this node does to each basis vector."""
    names = ["x", "", "", "target"] if by_size else ["x", "", "target"]
    node = onnx.helper.make_node("Resize", names, ["y"])
    node.attribute.extend(a for a in ir.to_proto(call.node).attribute if a.name != "axes")
    both = np.array([length, target], np.int64) if by_size else np.array([1, target], np.float32)
    feed = {"x": np.eye(length, dtype=np.float32), "target": both}
    return np.asarray(next(iter(ReferenceEvaluator(node).run(None, feed)))).T
