"""Evening out the ranges of a tensor's channels, so that one grid suits them all."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from torch import Tensor

from edgekit.graph.interpreter import Interpreter, by_channel
from edgekit.graph.nodes import (
    VIEWS,
    WEIGHTED,
    Array,
    along,
    annotate,
    attribute,
    channel_axis,
    inputs,
    is_clipped,
    per_input,
    result,
    shape,
    size,
    source,
)
from edgekit.quantize.lanes import in_lanes, stacked
from edgekit.quantize.spaces import SPATIAL, Member, Space, SpaceKind, across, alongside

# Short of 1, so that a channel that was quiet in calibration keeps room to grow.
STRENGTH = 0.8
QUIETEST_SHARE = 1e-3
USUAL_PEAK = 0.9
MOST_HEADROOM = 8
# Scaling a channel of the input by a positive number scales that channel of the result alike.
HOMOGENEOUS = frozenset({"Mean", "Sum", "Amax", "Amin", "Slice", "Pad", "LeakyRelu", "PRelu"})


def _takes_a_scale(node: ir.Node, axis: int) -> bool:
    return node.op_type == "Affine" or (node.op_type in WEIGHTED and channel_axis(node) == axis)


def _scaled_alike(node: ir.Node, value: ir.Value, axis: int) -> list[Member] | None:
    operator, bounds = node.op_type, (attribute(node, "low"), attribute(node, "high"))
    if operator in VIEWS | HOMOGENEOUS | SPATIAL or (operator, bounds) == ("Clip", (0, math.inf)):
        return across(node, value, axis)
    if operator == "Mul" and inputs(node)[0] is not inputs(node)[1]:
        return alongside([max(inputs(node), key=size), result(node)], value, axis)
    if operator in ("Add", "Sub", "Concat"):
        return alongside([*inputs(node), result(node)], value, axis)
    return None


def balance(graph: ir.Graph, feeds: Sequence[list[Array]]) -> None:
    spaces = SpaceKind(_takes_a_scale, _scaled_alike).find_all(graph)
    axes = {
        value: axis
        for space in spaces
        for value, axis in space.axes.items()
        if not is_clipped(value)
    }
    interpreter = Interpreter(graph)

    def peaks_in(feed: list[Array]) -> dict[ir.Value, Tensor]:
        values = interpreter.run(feed)
        return {v: by_channel(values[v].abs(), axis).amax(0) for v, axis in axes.items()}

    peaks = stacked(in_lanes(peaks_in, feeds, "Measuring channels"), len(feeds))
    for space in spaces:
        shares = np.max([_shares(peaks[v].numpy()) for v in space.axes if v in peaks], axis=0)
        # A channel that never fired says nothing about its range.
        shares = np.where(shares > 0, np.maximum(shares, QUIETEST_SHARE), 1)
        _divide(space, (shares**STRENGTH).astype(np.float32))


def _shares(peaks: Array) -> Array:
    """Of the tensor's range, what each channel may need, from its peak in each photo.

    A channel that answers to few photos will answer more loudly to some that were not among them.
    """
    highest, usual = peaks.max(0), np.quantile(peaks, USUAL_PEAK, axis=0)
    headroom = np.minimum(highest / (usual + 1e-30 + highest * 1e-6), MOST_HEADROOM)
    return np.asarray(np.minimum(highest * headroom / max(highest.max(), 1e-30), 1))


def _divide(space: Space, scales: Array) -> None:
    for node in space.producers:
        if node.op_type == "Affine":
            shaped = along(scales, space.axes[result(node)], len(shape(result(node))))
            annotate(node, **{name: attribute(node, name) / shaped for name in ("scale", "shift")})
        else:
            weight = attribute(node, "weight")
            weight = weight / along(scales, 0, weight.ndim)
            annotate(node, weight=weight, bias=attribute(node, "bias") / scales)
    for node in space.consumers:
        if node.op_type == "Affine":
            shaped = along(scales, space.axes[source(node)], len(shape(source(node))))
            annotate(node, scale=attribute(node, "scale") * shaped)
        else:
            annotate(node, weight=attribute(node, "weight") * per_input(node, scales))
