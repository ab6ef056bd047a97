"""Rewrites that suit INT8, made on the float graph before anything is measured."""

import numpy as np
import onnx_ir as ir

from edgekit.graph import decompose
from edgekit.graph.builder import Builder
from edgekit.graph.nodes import attribute, made_by, per_input, shape, source
from edgekit.graph.passes.affine import varying_axes
from edgekit.graph.rewriting import Rules, rewrite


def _raw_pixels_into_conv(b: Builder, node: ir.Node) -> ir.Value | None:
    """Surround the image with its mean colour, so that a padded convolution reads it as it came.

    Pixels then need no arithmetic, and are never rounded a second time.
    """
    centring = made_by(source(node), "Affine")
    if not centring or not made_by(source(centring), "Pixels"):
        return None
    x, shift, pads = source(centring), attribute(centring, "shift"), attribute(node, "pads")
    is_colour = varying_axes(centring) in ([], [1]) and ((shift <= 0) & (shift >= -255)).all()
    if not is_colour or (attribute(centring, "scale") != 1).any():
        return None
    for axis in (3, 2):
        before, after = (
            np.broadcast_to(-shift, (*shape(x)[:axis], count, *shape(x)[axis + 1 :]))
            for count in pads[axis - 2 :: 2]
        )
        x = b.concat([before, x, after], axis)
    shifts = per_input(node, np.broadcast_to(shift.ravel(), shape(x)[1]))
    bias = attribute(node, "bias") + (attribute(node, "weight") * shifts).sum((1, 2, 3))
    return b.like(node, [x], bias=bias.astype(np.float32), pads=[0, 0, 0, 0])


def _affine_as_conv(b: Builder, node: ir.Node) -> ir.Value | None:
    """A depthwise 1 x 1 convolution holds a scale and a shift for each channel exactly."""
    if len(shape(source(node))) != 4 or varying_axes(node) != [1]:
        return None
    channels = shape(source(node))[1]
    scale, shift = (
        np.broadcast_to(attribute(node, n).ravel(), channels) for n in ("scale", "shift")
    )
    return b.conv(source(node), scale.reshape(-1, 1, 1, 1), shift)


INTEGER_FORMS: Rules = {
    "Affine": [_affine_as_conv, decompose.affine],
    "Expand": [decompose.expand],
    "HardSigmoid": [decompose.hard_sigmoid],
    "Normalize": [decompose.normalize],
    "Silu": [decompose.silu],
}


def prepare(graph: ir.Graph, integer_only: bool) -> None:
    rewrite(graph, {"Conv": [_raw_pixels_into_conv]})
    if integer_only:
        rewrite(graph, INTEGER_FORMS)
