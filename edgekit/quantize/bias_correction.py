"""Cancelling what rounding adds to a channel in every photo.

A channel that is nearly constant is rounded the same way everywhere, so its error does not
average out. The plan is simulated beside the float graph, and each layer's bias takes up the
steady difference that is left once the layers before it have been corrected.
"""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.interpreter import Interpreter, by_channel
from edgekit.graph.nodes import WEIGHTED, Array, annotate, attribute, channel_axis, result
from edgekit.quantize.lanes import in_lanes, stacked

# The first photos' differences include errors that earlier layers have since cancelled.
LATE_PHOTOS_COUNT_MORE = 2.0

# For each layer, by the name of its result.
ChannelMeans = dict[str | None, Tensor]


class _Offset:
    """Running moments of each channel's mean difference in a photo."""

    def __init__(self, channels: int) -> None:
        self._mean, self._square = torch.zeros(2, channels)
        self._count = 0

    def add(self, means: Tensor) -> None:
        rate = LATE_PHOTOS_COUNT_MORE / (self._count + LATE_PHOTOS_COUNT_MORE)
        self._mean.lerp_(means, rate)
        self._square.lerp_(means**2, rate)
        self._count += 1

    @property
    def steady(self) -> Tensor:
        """A mean that a few odd photos made would harm all the others, so it counts for little."""
        return self._mean * self._mean**2 / (self._square + 1e-30)


def _means(node: ir.Node, y: Tensor) -> Tensor:
    return by_channel(y, channel_axis(node)).mean(0)


def channel_means(exact: ir.Graph, feeds: Sequence[list[Array]]) -> ChannelMeans:
    interpreter, layers = Interpreter(exact), [n for n in exact if n.op_type in WEIGHTED]

    def in_photo(feed: list[Array]) -> ChannelMeans:
        values = interpreter.run(feed)
        return {result(node).name: _means(node, values[result(node)]) for node in layers}

    return stacked(in_lanes(in_photo, feeds, "Measuring means"), len(feeds))


@torch.no_grad()
def correct_biases(plan: ir.Graph, feeds: Sequence[list[Array]], expected: ChannelMeans) -> None:
    offsets = {n: _Offset(len(attribute(n, "bias"))) for n in plan if n.op_type in WEIGHTED}

    def corrected(photo: int, node: ir.Node, y: Tensor) -> Tensor:
        if offset := offsets.get(node):
            offset.add(_means(node, y) - expected[result(node).name][photo])
            y.movedim(channel_axis(node), -1).sub_(offset.steady)
        return y

    simulation = Interpreter(plan)
    for photo, feed in enumerate(feeds):
        simulation.run(feed, partial(corrected, photo))
    for node, offset in offsets.items():
        annotate(node, bias=attribute(node, "bias") - offset.steady.numpy())
