"""Lowerings of convolutions, matrix products, pools and resizes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from ai_edge_litert.schema_py_generated import Padding

from edgekit.exporters.tflite import layout as layouts
from edgekit.exporters.tflite.emitter import Emitter, Placed, lowers
from edgekit.exporters.tflite.layout import CHANNELS_LAST, MAX_RANK, Piece
from edgekit.exporters.tflite.lower_movement import concatenate, pad
from edgekit.exporters.tflite.program import Tensor, constant_tensor, integers
from edgekit.graph.grids import integer_bias
from edgekit.graph.nodes import (
    Array,
    attribute,
    inputs,
    is_depthwise,
    made_by,
    result,
    shape,
    source,
)

LOWEST_FLOAT = -1e30


def _weights(e: Emitter, node: ir.Node, weight: Array, channel_axis: int = 0) -> list[Tensor]:
    bias, bias_steps = integer_bias(node) if e.int8 else (attribute(node, "bias"), None)
    steps = attribute(node, "weight_steps")
    return [
        constant_tensor(weight, channel_steps=steps, channel_axis=channel_axis),
        constant_tensor(bias, channel_steps=bias_steps),
    ]


def _image_sizes(node: ir.Node) -> list[int]:
    return [shape(result(node))[axis] for axis in CHANNELS_LAST]


def _strides(node: ir.Node) -> dict[str, Any]:
    return dict(zip(("strideH", "strideW"), attribute(node, "strides"), strict=True))


def is_same_padding(node: ir.Node, spans: Sequence[int]) -> bool:
    """Whether TFLite's SAME puts every window where the node's own padding does."""
    strides, pads = attribute(node, "strides"), attribute(node, "pads")
    sides = zip(shape(source(node))[2:], shape(result(node))[2:], strict=True)
    return all(
        count == math.ceil(length / strides[i])
        and pads[i] == max(0, (count - 1) * strides[i] + spans[i] - length) // 2
        for i, (length, count) in enumerate(sides)
    )


def _zero_padded(e: Emitter, x: Tensor, pads: Sequence[int]) -> Tensor:
    return pad(e, x, [(0, 0), pads[::2], pads[1::2], (0, 0)])


@lowers("Conv")
def _conv(e: Emitter, node: ir.Node) -> Placed:
    x = e.in_order(source(node), CHANNELS_LAST)
    weight, pads = attribute(node, "weight"), attribute(node, "pads")
    dilations = attribute(node, "dilations")
    spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
    same = any(pads) and is_same_padding(node, spans)
    options = {
        "padding": Padding.SAME if same else Padding.VALID,
        "dilationHFactor": dilations[0],
        "dilationWFactor": dilations[1],
        **_strides(node),
    }
    x = x if same else _zero_padded(e, x, pads)
    if is_depthwise(node):
        options["depthMultiplier"] = len(weight) // x.shape[3]
        name, constants = "DEPTHWISE_CONV_2D", _weights(e, node, weight.transpose(1, 2, 3, 0), 3)
    else:
        name, constants = "CONV_2D", _weights(e, node, weight.transpose(CHANNELS_LAST))
    return e.placed(e.emit(name, [x, *constants], _image_sizes(node), **options), CHANNELS_LAST)


@lowers("ConvTranspose")
def _conv_transpose(e: Emitter, node: ir.Node) -> Placed:
    weight, bias = _weights(e, node, attribute(node, "weight").transpose(CHANNELS_LAST))
    sizes = _image_sizes(node)
    operands = [integers(sizes), weight, e.in_order(source(node), CHANNELS_LAST), bias]
    output = e.emit("TRANSPOSE_CONV", operands, sizes, padding=Padding.VALID, **_strides(node))
    return e.placed(output, CHANNELS_LAST)


@lowers("Linear")
def _linear(e: Emitter, node: ir.Node) -> Placed:
    """As a 1 x 1 convolution: as fast, and old runtimes know its per-channel form."""
    x, weight = source(node), attribute(node, "weight")
    last, (outputs, width) = len(shape(x)) - 1, weight.shape
    pieces = e.pieces(x)
    rows = [piece for piece in pieces if piece.axis != last]
    features = [piece for piece in pieces if piece.axis == last]
    # Features that lie in another order, as after a flatten, are met by reordered weights.
    order = layouts.arrange(np.arange(width), tuple((p.size, p.step) for p in features))
    tensor = e.get(x, layouts.from_pieces(rows + features, shape(x)))
    if len(tensor.shape) != 4 or tensor.shape[3] != width:
        tensor = e.reshape(tensor, (1, 1, math.prod(shape(x)[:-1]), width))
    operands = [tensor, *_weights(e, node, weight[:, None, None, order])]
    sizes = (*tensor.shape[:3], outputs)
    output = e.emit("CONV_2D", operands, sizes, padding=Padding.VALID, strideH=1, strideW=1)
    return Placed(
        output, layouts.from_pieces([*rows, Piece(last, outputs, 1)], shape(result(node)))
    )


@lowers("MatMul")
def _matmul(e: Emitter, node: ir.Node) -> Placed:
    left, right = inputs(node)
    rank = len(shape(left))
    batch = [axis for axis in e.order(left) if axis < rank - 2]
    matrix = [rank - 2, rank - 1]
    right_matrix = [axis for axis in e.order(right) if axis >= rank - 2]
    merged = rank > MAX_RANK and shape(left)[:-2] == shape(right)[:-2]

    def dimensions(value: ir.Value, order: list[int]) -> list[int]:
        sizes = [shape(value)[axis] for axis in batch + order]
        return [math.prod(sizes[:-2]), *sizes[-2:]] if merged else sizes

    operands = [
        e.get(value, layouts.from_order(shape(value), batch + order), dimensions(value, order))
        for value, order in ((left, matrix), (right, right_matrix))
    ]
    sizes = dimensions(result(node), matrix)
    output = e.emit("BATCH_MATMUL", operands, sizes, adjY=right_matrix != matrix)
    return e.placed(output, batch + matrix)


@lowers("MaxPool", "AveragePool")
def _pool(e: Emitter, node: ir.Node) -> Placed:
    x = e.in_order(source(node), CHANNELS_LAST)
    kernel, pads = attribute(node, "kernel"), attribute(node, "pads")
    same = any(pads) and is_same_padding(node, kernel)
    if not same and any(pads):
        x = _padded_below_everything(e, x, source(node), pads)
    output = e.move(
        "MAX_POOL_2D" if node.op_type == "MaxPool" else "AVERAGE_POOL_2D",
        [x],
        _image_sizes(node),
        padding=Padding.SAME if same else Padding.VALID,
        filterHeight=kernel[0],
        filterWidth=kernel[1],
        **_strides(node),
    )
    return e.placed(output, CHANNELS_LAST)


def _padded_below_everything(e: Emitter, x: Tensor, value: ir.Value, pads: Sequence[int]) -> Tensor:
    clip = made_by(value, "Clip")
    if (clip and attribute(clip, "low") >= 0) or (x.grid and x.grid.low == 0):
        # PAD copies its innermost dimension at a time, so that is made a whole row.
        batch, height, _, channels = x.shape
        amounts = [(0, 0), pads[::2], [channels * count for count in pads[1::2]]]
        rows = pad(e, e.reshape(x, (batch, height, x.shape[2] * channels)), amounts)
        return e.reshape(rows, (*rows.shape[:2], rows.shape[2] // channels, channels))
    # XNNPACK pads with zeros only, but it concatenates anything.
    lowest = x.grid.low if x.grid else LOWEST_FLOAT
    for axis in (1, 2):
        before, after = (
            [e.filled((*x.shape[:axis], n, *x.shape[axis + 1 :]), x, lowest)] if n else []
            for n in pads[axis - 1 :: 2]
        )
        x = concatenate(e, [*before, x, *after], axis)
    return x


@lowers("Resize")
def _resize(e: Emitter, node: ir.Node) -> Placed:
    x, mode = e.in_order(source(node), CHANNELS_LAST), attribute(node, "mode")
    sizes = _image_sizes(node)
    if mode == "repeat":
        # XNNPACK has no nearest resize; two concatenations of copies amount to one.
        batch, height, width, _ = x.shape
        wide = concatenate(e, [x] * (sizes[2] // width), 3)
        rows = e.reshape(wide, (batch, height, 1, math.prod(sizes[2:])))
        return e.placed(concatenate(e, [rows] * (sizes[1] // height), 2), CHANNELS_LAST)
    options = {"alignCorners": mode == "aligned", "halfPixelCenters": mode == "bilinear"}
    output = e.move("RESIZE_BILINEAR", [x, integers(sizes[1:3])], sizes, **options)
    return e.placed(output, CHANNELS_LAST)
