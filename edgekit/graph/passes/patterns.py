"""Recognising operators that a model or an exporter spelled out."""

import math
from itertools import permutations

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import attribute, inputs, made_by, result, shape, source
from edgekit.graph.rewriting import Rules


def _before_affine(value: ir.Value, scale: float, shift: float) -> ir.Value | None:
    node = made_by(value, "Affine")
    if node is None:
        return None
    found = attribute(node, "scale"), attribute(node, "shift")
    matches = all(np.allclose(a, b, 1e-6, 0) for a, b in zip(found, (scale, shift), strict=True))
    return source(node) if matches else None


def _gated_activation(b: Builder, node: ir.Node) -> ir.Value | None:
    for x, other in permutations(inputs(node)):
        gate = made_by(other, "Sigmoid", "HardSigmoid")
        if gate and source(gate) is x:
            return b.unary("Silu" if gate.op_type == "Sigmoid" else "HardSwish", x)
    return None


def _hard_sigmoid(b: Builder, node: ir.Node) -> ir.Value | None:
    """relu6(x + 3), which is six times the hard sigmoid."""
    x = _before_affine(source(node), 1, 3)
    if x is None or (attribute(node, "low"), attribute(node, "high")) != (0, 6):
        return None
    return b.affine(b.unary("HardSigmoid", x), 6)


def _gelu(b: Builder, node: ir.Node) -> ir.Value | None:
    """x * (1 + erf(x / sqrt 2)), which is twice the GELU."""
    for x, other in permutations(inputs(node)):
        erf = (inner := _before_affine(other, 1, 1)) and made_by(inner, "Erf")
        if erf and _before_affine(source(erf), math.sqrt(0.5), 0) is x:
            return b.affine(b.unary("Gelu", x, approximate="none"), 2)
    return None


def _scalar_out_of_product(b: Builder, node: ir.Node) -> ir.Value | None:
    """(a * x) * y as a * (x * y), which brings the two patterns above to light."""
    for first, second in permutations(inputs(node)):
        scaling = made_by(first, "Affine")
        if scaling and attribute(scaling, "scale").size == 1 and first is not second:
            x, scale = source(scaling), attribute(scaling, "scale")
            if not attribute(scaling, "shift").any() and shape(first) == shape(second):
                return b.affine(b.broadcast("Mul", x, second), scale)
    return None


def _normalize(b: Builder, node: ir.Node) -> ir.Value | None:
    """d / sqrt(mean(d * d) + epsilon), where d may be x - mean(x)."""
    deviation, divisor = inputs(node)
    root = made_by(divisor, "Sqrt")
    guard = root and made_by(source(root), "Affine")
    mean = guard and made_by(source(guard), "Mean")
    square = mean and made_by(source(mean), "Mul")
    if not (guard and mean and square) or (attribute(guard, "scale") != 1).any():
        return None
    axes, rank = list(attribute(mean, "axes")), len(shape(deviation))
    origins = {_uncentred(value, axes) for value in (deviation, *inputs(square))}
    if len(origins) > 1 or attribute(guard, "shift").size > 1:
        return None
    (x, centre), epsilon = origins.pop(), attribute(guard, "shift").item()
    order = [axis for axis in range(rank) if axis not in axes] + axes
    y = b.normalize(b.transpose(x, order), rank - len(axes), epsilon, centre)
    return b.transpose(y, np.argsort(order).tolist())


def _uncentred(value: ir.Value, axes: list[int]) -> tuple[ir.Value, bool]:
    if difference := made_by(value, "Sub"):
        x, subtracted = inputs(difference)
        mean = made_by(subtracted, "Mean")
        if mean and source(mean) is x and list(attribute(mean, "axes")) == axes:
            return x, True
    return value, False


def _merge_clips(b: Builder, node: ir.Node) -> ir.Value | None:
    earlier = made_by(source(node), "Clip")
    if earlier is None:
        return None
    bounds = [attribute(earlier, "low"), attribute(earlier, "high")]
    low, high = np.minimum(np.maximum(bounds, attribute(node, "low")), attribute(node, "high"))
    return b.clip(source(earlier), low, high)


def _pad_into_conv(b: Builder, node: ir.Node) -> ir.Value | None:
    pad = made_by(source(node), "Pad")
    if pad is None:
        return None
    amounts = np.reshape(attribute(pad, "pads"), (2, 4))
    if amounts[:, :2].any():
        return None
    pads = amounts[:, 2:].ravel() + attribute(node, "pads")
    return b.like(node, [source(pad)], pads=pads.tolist())


def _broadcast_instead_of_expand(b: Builder, node: ir.Node) -> ir.Value | None:
    operands = [source(e) if (e := made_by(v, "Expand")) else v for v in inputs(node)]
    same_result = np.broadcast_shapes(*map(shape, operands)) == shape(result(node))
    return b.like(node, operands) if same_result and operands != inputs(node) else None


RULES: Rules = {
    "Mul": [_gated_activation, _gelu, _scalar_out_of_product, _broadcast_instead_of_expand],
    "Add": [_broadcast_instead_of_expand],
    "Sub": [_broadcast_instead_of_expand],
    "Div": [_normalize, _broadcast_instead_of_expand],
    "Clip": [_merge_clips, _hard_sigmoid],
    "Conv": [_pad_into_conv],
}
