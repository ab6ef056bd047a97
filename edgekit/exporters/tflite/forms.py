"""Rewrites into the operators that TFLite has and XNNPACK runs."""

from itertools import product

import onnx_ir as ir

from edgekit.exporters.channels_last import can_read_runs, conv_on_pixel_runs
from edgekit.exporters.shared_forms import integer_relu, integer_silu, widen_groups
from edgekit.exporters.tflite.lower_layers import is_same_padding
from edgekit.graph import decompose
from edgekit.graph.builder import Builder, window_coverage
from edgekit.graph.grids import is_int8
from edgekit.graph.nodes import attribute, is_depthwise, result, shape, source
from edgekit.graph.rewriting import Rules
from edgekit.quantize.targets import MOST_DEPTHWISE_TAPS

THINNEST_FULL_SPEED = 5
NARROWEST_FLOAT_GROUP = 8


def _unpadded_average_pool(b: Builder, node: ir.Node) -> ir.Value | None:
    kernel, strides, pads = (attribute(node, name) for name in ("kernel", "strides", "pads"))
    if not any(pads) or is_same_padding(node, kernel):
        return None
    x = source(node)
    pooled = b.pool("AveragePool", b.pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]]), kernel, strides)
    return b.affine(pooled, 1 / window_coverage(shape(x)[2:], kernel, strides, pads))


def _banded_depthwise(b: Builder, node: ir.Node) -> ir.Value | None:
    """A large depthwise kernel as a sum of bands, each small enough for XNNPACK's fast path."""
    weight = attribute(node, "weight")
    if not is_depthwise(node) or is_int8(node) or weight[0].size <= MOST_DEPTHWISE_TAPS:
        return None
    height, width = weight.shape[2:]
    columns = min(width, MOST_DEPTHWISE_TAPS)
    rows = MOST_DEPTHWISE_TAPS // columns
    total = None
    for corner in product(range(0, height, rows), range(0, width, columns)):
        band = weight[..., corner[0] : corner[0] + rows, corner[1] : corner[1] + columns]
        kept, pads = {}, [0, 0, 0, 0]
        for i in (0, 1):
            stride, dilation = attribute(node, "strides")[i], attribute(node, "dilations")[i]
            start = corner[i] * dilation - attribute(node, "pads")[i]
            last = (shape(result(node))[2 + i] - 1) * stride + (band.shape[2 + i] - 1) * dilation
            kept[2 + i] = range(max(start, 0), min(start + last + 1, shape(source(node))[2 + i]))
            pads[i], pads[2 + i] = kept[2 + i].start - start, start + last + 1 - kept[2 + i].stop
        # A band may see nothing but padding.
        if all(kept.values()):
            bias = attribute(node, "bias") * (total is None)
            part = b.like(node, [b.slice(source(node), kept)], weight=band, bias=bias, pads=pads)
            total = part if total is None else b.broadcast("Add", total, part)
    return total


def _thin_strided_conv(b: Builder, node: ir.Node) -> ir.Value | None:
    stride, kernel = attribute(node, "strides")[1], attribute(node, "weight").shape[3]
    is_thin = shape(source(node))[1] < THINNEST_FULL_SPEED and 1 < stride <= kernel
    if not (is_int8(node) and is_thin and can_read_runs(node, stride)):
        return None
    return conv_on_pixel_runs(b, node, stride)


def _narrow_groups(b: Builder, node: ir.Node) -> None:
    """In float, merging saves only each group's overhead, which matters in the narrowest."""
    if is_int8(node) or attribute(node, "weight").shape[1] < NARROWEST_FLOAT_GROUP:
        widen_groups(b, node)


RULES: Rules = {
    "Clip": [integer_relu],
    "Conv": [_banded_depthwise, _narrow_groups, _thin_strided_conv],
    "Affine": [decompose.affine],
    "AveragePool": [_unpadded_average_pool],
    "Erf": [decompose.erf],
    "Expand": [decompose.expand],
    "HardSigmoid": [decompose.hard_sigmoid],
    "Normalize": [decompose.normalize],
    "Sign": [decompose.sign],
    "Silu": [integer_silu, decompose.silu],
}
