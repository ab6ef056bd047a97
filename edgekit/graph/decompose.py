"""Operators spelled out in simpler ones, for the runtimes that lack them."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import attribute, result, shape, source


def affine(b: Builder, node: ir.Node) -> ir.Value:
    x, scale, shift = source(node), attribute(node, "scale"), attribute(node, "shift")
    if (scale != 1).any() or not shift.any():
        x = b.broadcast("Mul", x, scale)
    return b.broadcast("Add", x, shift) if shift.any() else x


def silu(b: Builder, node: ir.Node) -> ir.Value:
    return b.broadcast("Mul", source(node), b.unary("Sigmoid", source(node)))


def hard_sigmoid(b: Builder, node: ir.Node) -> ir.Value:
    return b.affine(b.clip(b.affine(source(node), 1, 3), 0, 6), 1 / 6)


def normalize(b: Builder, node: ir.Node) -> ir.Value:
    x = source(node)
    axes = range(attribute(node, "axis"), len(shape(x)))
    if attribute(node, "centre"):
        x = b.broadcast("Sub", x, b.reduce("Mean", x, axes))
    variance = b.reduce("Mean", b.broadcast("Mul", x, x), axes)
    return b.broadcast(
        "Mul", x, b.unary("Rsqrt", b.affine(variance, 1, attribute(node, "epsilon")))
    )


def sign(b: Builder, node: ir.Node) -> ir.Value:
    x = source(node)
    return b.broadcast("Sub", b.broadcast("Greater", x, 0.0), b.broadcast("Greater", 0.0, x))


def erf(b: Builder, node: ir.Node) -> ir.Value:
    """Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7."""
    x = source(node)
    t = b.broadcast("Div", 1.0, b.affine(b.unary("Abs", x), 0.3275911, 1))
    series = b.affine(t, 1.061405429)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = b.broadcast("Mul", b.affine(series, 1, coefficient), t)
    tail = b.broadcast("Mul", series, b.unary("Exp", b.affine(b.broadcast("Mul", x, x), -1)))
    return b.broadcast("Mul", b.unary("Sign", x), b.affine(tail, -1, 1))


def expand(b: Builder, node: ir.Node) -> ir.Value:
    sizes = zip(shape(source(node)), shape(result(node)), strict=True)
    return b.broadcast("Mul", source(node), np.ones([new // old for old, new in sizes]))
