"""The TFLite writer."""

from dataclasses import replace

import onnx_ir as ir

from edgekit.data.detections import Limits
from edgekit.exporters.tflite import forms, lower_arithmetic, lower_layers  # noqa: F401
from edgekit.exporters.tflite.emitter import Emitter
from edgekit.exporters.tflite.flatbuffer import serialize
from edgekit.exporters.tflite.lower_movement import declare_input
from edgekit.exporters.tflite.metadata import METADATA_NAME, model_metadata, with_labels
from edgekit.exporters.tflite.suppression import append_suppression
from edgekit.exporters.tflite.versions import oldest_release
from edgekit.graph.detector import anchors_of
from edgekit.graph.rewriting import rewrite
from edgekit.info import METADATA_KEY, ModelInfo


def write_tflite(graph: ir.Graph, info: ModelInfo) -> bytes:
    graph = graph.clone()
    rewrite(graph, forms.RULES)
    emitter = Emitter()
    for value in graph.inputs:
        declare_input(emitter, value)
    for node in graph:
        emitter.lower(node)
    program = emitter.program
    if info.task == "detect":
        append_suppression(program, anchors_of(graph), Limits.of(info))
    release = "{}.{}".format(*oldest_release(program.operators))
    info = replace(info, details=info.details | {"oldest_runtime": f"TFLite {release}"})
    metadata = {
        "min_runtime_version": f"{release}.0".encode().ljust(16, b"\0"),
        METADATA_NAME: model_metadata(program, info),
        METADATA_KEY: info.to_json().encode(),
    }
    return with_labels(serialize(program, metadata), info)
