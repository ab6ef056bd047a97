"""Evening out the ranges of a tensor's channels, so that one grid suits them all."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import torch

from edgekit.graph.interpreter import Interpreter
from edgekit.graph.nodes import (
    Array,
    along,
    annotate,
    attribute,
    only_user,
    per_input,
    result,
    shape,
    source,
)
from edgekit.progress import track
from edgekit.quantize.spaces import Space, find_spaces

# Short of 1, so that a channel that was quiet in calibration keeps room to grow.
STRENGTH = 0.8
QUIETEST_SHARE = 1e-3


def balance(graph: ir.Graph, feeds: Sequence[list[Array]]) -> None:
    spaces = find_spaces(graph)
    axes = {
        value: axis
        for space in spaces
        for value, axis in space.axes.items()
        if not _is_clipped(value)
    }
    peaks = {value: torch.zeros(shape(value)[axis]) for value, axis in axes.items()}
    interpreter = Interpreter(graph)
    with torch.no_grad():
        for feed in track(feeds, "Measuring channels"):
            values = interpreter.run(feed)
            for value, axis in axes.items():
                peak = values[value].abs().movedim(axis, -1).reshape(-1, len(peaks[value])).amax(0)
                torch.maximum(peaks[value], peak, out=peaks[value])
    for space in spaces:
        found = [peaks[value].numpy() for value in space.axes if value in peaks]
        shares = np.max([peak / max(peak.max(), 1e-30) for peak in found], axis=0)
        # A channel that never fired says nothing about its range.
        shares = np.where(shares > 0, np.maximum(shares, QUIETEST_SHARE), 1)
        _divide(space, (shares**STRENGTH).astype(np.float32))


def _is_clipped(value: ir.Value) -> bool:
    user = only_user(value)
    return user is not None and user.op_type == "Clip"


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
