"""From a source to the graph that is exported, and from a graph to a file."""

from collections.abc import Callable
from typing import Literal

import onnx
import onnx_ir as ir
import torch
from torch import nn

from edgekit.errors import InputError
from edgekit.exporters.onnx import write_onnx
from edgekit.exporters.tflite import write_tflite
from edgekit.graph import capture
from edgekit.graph.detector import attach_anchors
from edgekit.graph.ends import return_probabilities, take_pixels
from edgekit.graph.nodes import multiply_adds
from edgekit.graph.onnx_import.reader import read_onnx, upgraded
from edgekit.graph.rewriting import prune
from edgekit.info import ModelInfo
from edgekit.networks.source import Source

Format = Literal["tflite", "onnx"]
WRITERS: dict[Format, Callable[[ir.Graph, ModelInfo], bytes]] = {
    "tflite": write_tflite,
    "onnx": write_onnx,
}


def to_graph(source: Source) -> ir.Graph:
    """The source operator for operator, with edgekit's own input and output around it."""
    model = source.model
    if isinstance(model, onnx.ModelProto):
        graph = read_onnx(upgraded(model), source.input_shapes)
    else:
        if isinstance(model, nn.Module):
            model = capture.trace(model, [torch.zeros(sizes) for sizes in source.input_shapes])
        graph = read_onnx(capture.to_onnx(model), source.input_shapes, capture.output_names(model))
    if not any(value.uses() for node in graph if node.op_type == "Input" for value in node.outputs):
        raise InputError("The model's result does not depend on its input. Check its forward.")
    if source.info.preprocessing:
        take_pixels(graph, source.info.preprocessing)
    if source.info.task == "classify":
        return_probabilities(graph)
    if source.info.task == "detect":
        attach_anchors(graph, source.anchors)
    prune(graph)
    return graph


def count_work(source: Source, graph: ir.Graph) -> dict[str, int]:
    model = source.model
    if isinstance(model, onnx.ModelProto):
        stored = (t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT)
        parameters = sum(torch.Size(tensor.dims).numel() for tensor in stored)
    else:
        parameters = sum(parameter.numel() for parameter in model.parameters())
    return {"parameters": parameters, "multiply_adds": sum(map(multiply_adds, graph))}
