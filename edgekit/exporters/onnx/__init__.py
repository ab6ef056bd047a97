"""The ONNX writer."""

from dataclasses import replace

import onnx
import onnx_ir as ir
from onnx import helper

from edgekit.data.detections import Limits
from edgekit.exporters.onnx import forms, lowerings  # noqa: F401
from edgekit.exporters.onnx.emitter import Emitter
from edgekit.exporters.onnx.suppression import append_suppression
from edgekit.graph.detector import anchors_of
from edgekit.graph.nodes import shape
from edgekit.graph.rewriting import rewrite
from edgekit.info import METADATA_KEY, ModelInfo

OPSET, IR_VERSION, OLDEST_RUNTIME = 20, 9, "ONNX Runtime 1.17"


def write_onnx(graph: ir.Graph, info: ModelInfo) -> bytes:
    graph = graph.clone()
    forms.fill_depthwise_blocks(graph)
    rewrite(graph, forms.FIRST_RULES)
    rewrite(graph, forms.RULES)
    emitter = Emitter()
    for node in graph:
        emitter.lower(node)
    inputs, outputs = [_declare(v) for v in graph.inputs], [_declare(v) for v in graph.outputs]
    if info.task == "detect":
        outputs = append_suppression(emitter, outputs, anchors_of(graph), Limits.of(info))
    model = helper.make_model(
        helper.make_graph(emitter.nodes, info.name, inputs, outputs, emitter.initializers),
        producer_name="edgekit",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    info = replace(info, details=info.details | {"oldest_runtime": OLDEST_RUNTIME})
    helper.set_model_props(model, {METADATA_KEY: info.to_json(), "model_license": info.terms})
    return bytes(model.SerializeToString())


def _declare(value: ir.Value) -> onnx.ValueInfoProto:
    assert value.dtype is not None
    return helper.make_tensor_value_info(str(value.name), value.dtype.value, shape(value))
