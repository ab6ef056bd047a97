"""Rewrites into the operators that ONNX has and ONNX Runtime runs fastest."""

import onnx_ir as ir

from edgekit.graph import decompose
from edgekit.graph.builder import Builder
from edgekit.graph.nodes import attribute
from edgekit.graph.rewriting import Rules


def _root_mean_square_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    return None if attribute(node, "centre") else decompose.normalize(b, node)


RULES: Rules = {
    "Affine": [decompose.affine],
    "Normalize": [_root_mean_square_norm],
    "Silu": [decompose.silu],
}
