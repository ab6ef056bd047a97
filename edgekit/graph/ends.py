"""What edgekit adds around a model: a camera's pixels in, and probabilities out."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import new_value
from edgekit.graph.nodes import END_LAYER, VIEWS, along, layer, made_by, result, shape, source
from edgekit.graph.rewriting import builder_at, replace
from edgekit.info import Preprocessing


def take_pixels(graph: ir.Graph, rule: Preprocessing) -> None:
    """Replace the float NCHW input by uint8 NHWC, normalised inside the graph."""
    (old,) = graph.inputs[0].consumers()
    image = new_value("image", (1, rule.height, rule.width, rule.channels), ir.DataType.UINT8)
    b = builder_at(old)
    mean, std = (along(np.array(values), 1, 4) for values in (rule.mean, rule.std))
    pixels = b.add("Pixels", [image], shape(result(old)))
    replace(old, b.affine(pixels, 1 / (255 * std), -mean / std))
    graph.inputs[0] = image


def return_probabilities(graph: ir.Graph) -> None:
    """End the first output with a softmax, unless the model already does."""
    output = graph.outputs[0].producer()
    assert output is not None
    value = source(output)
    while view := made_by(value, *VIEWS):
        value = source(view)
    if not made_by(value, "Softmax"):
        output.replace_input_with(0, builder_at(output).unary("Softmax", source(output), axis=1))


def has_added_softmax(graph: ir.Graph) -> bool:
    return any(node.op_type == "Softmax" and layer(node) == END_LAYER for node in graph)
