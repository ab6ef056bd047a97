"""Cancelling what rounding adds to a channel in every photo.

A channel that is nearly constant is rounded the same way everywhere, so its error does not
average out. The plan is simulated beside the float graph, and each layer's bias takes up the
steady difference that is left once the layers before it have been corrected.
"""

from collections.abc import Sequence

import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.interpreter import Interpreter
from edgekit.graph.nodes import WEIGHTED, Array, annotate, attribute, channel_axis, result

# The first photos' differences include errors that earlier layers have since cancelled.
LATE_PHOTOS_COUNT_MORE = 2.0


class _Offset:
    """Running moments of each channel's mean difference in a photo."""

    def __init__(self, channels: int) -> None:
        self._mean, self._square = torch.zeros(2, channels)
        self._count = 0

    def add(self, difference: Tensor) -> None:
        rate = LATE_PHOTOS_COUNT_MORE / (self._count + LATE_PHOTOS_COUNT_MORE)
        means = difference.reshape(-1, len(self._mean)).mean(0)
        self._mean.lerp_(means, rate)
        self._square.lerp_(means**2, rate)
        self._count += 1

    @property
    def steady(self) -> Tensor:
        """A mean that a few odd photos made would harm all the others, so it counts for little."""
        return self._mean * self._mean**2 / (self._square + 1e-30)


def correct_biases(plan: ir.Graph, exact: ir.Graph, feeds: Sequence[list[Array]]) -> None:
    offsets = {n: _Offset(len(attribute(n, "bias"))) for n in plan if n.op_type in WEIGHTED}
    simulation, reference = Interpreter(plan), Interpreter(exact)
    expected: dict[str | None, Tensor] = {}

    def corrected(node: ir.Node, y: Tensor) -> Tensor:
        if offset := offsets.get(node):
            axis = channel_axis(node)
            offset.add((y - expected[result(node).name]).movedim(axis, -1))
            y.movedim(axis, -1).sub_(offset.steady)
        return y

    with torch.no_grad():
        for feed in feeds:
            expected.update({value.name: tensor for value, tensor in reference.run(feed).items()})
            simulation.run(feed, corrected)
    for node, offset in offsets.items():
        annotate(node, bias=attribute(node, "bias") - offset.steady.numpy())
