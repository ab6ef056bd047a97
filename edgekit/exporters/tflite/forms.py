"""Rewrites into the operators that TFLite has and XNNPACK runs."""

import onnx_ir as ir

from edgekit.exporters.tflite.lower_layers import is_same_padding
from edgekit.graph import decompose
from edgekit.graph.builder import Builder, window_coverage
from edgekit.graph.nodes import attribute, shape, source
from edgekit.graph.rewriting import Rules


def _unpadded_average_pool(b: Builder, node: ir.Node) -> ir.Value | None:
    kernel, strides, pads = (attribute(node, name) for name in ("kernel", "strides", "pads"))
    if not any(pads) or is_same_padding(node, kernel):
        return None
    x = source(node)
    pooled = b.pool("AveragePool", b.pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]]), kernel, strides)
    return b.affine(pooled, 1 / window_coverage(shape(x)[2:], kernel, strides, pads))


RULES: Rules = {
    "Affine": [decompose.affine],
    "AveragePool": [_unpadded_average_pool],
    "Erf": [decompose.erf],
    "Expand": [decompose.expand],
    "HardSigmoid": [decompose.hard_sigmoid],
    "Normalize": [decompose.normalize],
    "Sign": [decompose.sign],
    "Silu": [decompose.silu],
}
