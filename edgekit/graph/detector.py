"""A detector's graph ends in raw maps. Its anchors ride on the first output, for the writers."""

import onnx_ir as ir

from edgekit.graph.nodes import Array, annotate, attribute


def _first_output(graph: ir.Graph) -> ir.Node:
    node = graph.outputs[0].producer()
    assert node is not None
    return node


def attach_anchors(graph: ir.Graph, anchors: Array) -> None:
    annotate(_first_output(graph), anchors=anchors)


def anchors_of(graph: ir.Graph) -> Array:
    return attribute(_first_output(graph), "anchors")
