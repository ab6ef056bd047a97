"""Cancelling what rounding adds to each channel on average.

A channel that is nearly constant is rounded the same way everywhere, so its error does not
average out. The plan is simulated beside the float graph, and each layer's bias takes up the
mean difference that is left once the layers before it have been corrected.
"""

from collections.abc import Sequence

import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.interpreter import Interpreter
from edgekit.graph.nodes import WEIGHTED, Array, annotate, attribute, channel_axis, result

# Estimates from the first images include errors that earlier layers have since cancelled.
LATE_IMAGES_COUNT_MORE = 2.0


def correct_biases(plan: ir.Graph, exact: ir.Graph, feeds: Sequence[list[Array]]) -> None:
    layers = [node for node in plan if node.op_type in WEIGHTED]
    offsets = {node: torch.zeros(len(attribute(node, "bias"))) for node in layers}
    simulation, reference = Interpreter(plan), Interpreter(exact)
    for count, feed in enumerate(feeds):
        rate = LATE_IMAGES_COUNT_MORE / (count + LATE_IMAGES_COUNT_MORE)
        with torch.no_grad():
            expected = {value.name: tensor for value, tensor in reference.run(feed).items()}

            def corrected(
                node: ir.Node,
                y: Tensor,
                rate: float = rate,
                expected: dict[str | None, Tensor] = expected,
            ) -> Tensor:
                if node in offsets:
                    axis = channel_axis(node)
                    difference = (y - expected[result(node).name]).movedim(axis, -1)
                    offsets[node].lerp_(difference.reshape(-1, y.shape[axis]).mean(0), rate)
                    y.movedim(axis, -1).sub_(offsets[node])
                return y

            simulation.run(feed, corrected)
    for node in layers:
        bias = attribute(node, "bias") - offsets[node].numpy()
        annotate(node, bias=bias)
