"""Merging parallel linear branches, as in RepVGG or a residual depthwise convolution."""

from itertools import permutations

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import Array, attribute, inputs, made_by, only_user, shape, source
from edgekit.graph.passes.affine import varying_axes
from edgekit.graph.rewriting import Rules


def _as_kernel(branch: ir.Value, conv: ir.Node) -> tuple[Array, Array] | None:
    """The weight and bias with which `conv` would compute `branch`, if there are any."""
    x, weight = source(conv), attribute(conv, "weight")
    maker = made_by(branch, "Conv", "Affine") if only_user(branch) else None
    if maker is not None and maker.op_type == "Conv" and source(maker) is x:
        own, bias, pads = (attribute(maker, name) for name in ("weight", "bias", "pads"))
        if any(attribute(maker, n) != attribute(conv, n) for n in ("strides", "groups")):
            return None
        if max(attribute(maker, "dilations")) > 1:
            return None
    else:
        scale, bias, pads = np.ones(1), np.zeros(1), (0, 0)
        if maker is not None and maker.op_type == "Affine" and source(maker) is x:
            if varying_axes(maker) not in ([], [1]):
                return None
            scale, bias = attribute(maker, "scale").ravel(), attribute(maker, "shift").ravel()
        elif branch is not x:
            return None
        if max(attribute(conv, "strides")) > 1:
            return None
        own = np.zeros((*weight.shape[:2], 1, 1))
        own[np.arange(len(own)), np.arange(len(own)) % own.shape[1], 0, 0] = scale
    starts = [attribute(conv, "pads")[i] - pads[i] for i in (0, 1)]
    margins = [(starts[i], weight.shape[2 + i] - own.shape[2 + i] - starts[i]) for i in (0, 1)]
    if np.min(margins) < 0:
        return None
    return np.pad(own, [(0, 0), (0, 0), *margins]), bias


def _merge_branches(b: Builder, node: ir.Node) -> ir.Value | None:
    for main, other in permutations(inputs(node)):
        conv = made_by(main, "Conv")
        if not conv or not only_user(main) or shape(main) != shape(other) or main is other:
            continue
        if max(attribute(conv, "dilations")) == 1 and (kernel := _as_kernel(other, conv)):
            weight, bias = (
                attribute(conv, "weight") + kernel[0],
                attribute(conv, "bias") + kernel[1],
            )
            return b.like(
                conv, [source(conv)], weight=weight.astype(np.float32), bias=bias.astype(np.float32)
            )
    return None


RULES: Rules = {"Add": [_merge_branches]}
