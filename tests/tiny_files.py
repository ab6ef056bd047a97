"""Small model files built without torch or the exporters, as another tool might make them."""

from dataclasses import replace

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper

from edgekit.info import METADATA_KEY, ModelInfo, Preprocessing

CLASSES = 4


def classifier_info(size, weights_hash="aa"):
    rule = Preprocessing(3, size, size, (0.0,) * 3, (1.0,) * 3)
    return ModelInfo("tiny", "classify", rule, tuple("abcd"), weights_hash=weights_hash)


def _weights(*shape):
    fan_in = np.prod(shape[1:])
    return np.random.default_rng(shape).normal(0, fan_in**-0.5, shape).astype(np.float32)


def save_onnx(path, nodes, inputs, outputs, constants, info=None, **saving):
    """`inputs` and `outputs` map names to (type, shape)."""
    ports = [
        [helper.make_tensor_value_info(name, *kind) for name, kind in side.items()]
        for side in (inputs, outputs)
    ]
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "tiny", *ports, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    if info:
        helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    onnx.save(model, path, format="protobuf", **saving)
    return path


def onnx_classifier(path, size=32, width=8, info=None, **saving):
    """uint8 photo, a padded 3 x 3 convolution, a mean, a linear layer, softmax."""
    nodes = [
        helper.make_node("Cast", ["image"], ["cast"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["cast"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["planes", "filter", "bias"], ["features"], pads=[1] * 4),
        helper.make_node("ReduceMean", ["features"], ["mean"], axes=[2, 3], keepdims=0),
        helper.make_node("Gemm", ["mean", "linear"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    constants = {
        "filter": _weights(width, 3, 3, 3) / 255,
        "bias": _weights(width),
        "linear": _weights(CLASSES, width),
    }
    inputs = {"image": (TensorProto.UINT8, ["batch", size, size, 3])}
    outputs = {"scores": (TensorProto.FLOAT, ["batch", CLASSES])}
    return save_onnx(path, nodes, inputs, outputs, constants, info, **saving)


def endless_onnx(path):
    """Loads at once, and never finishes a run."""
    ports = {"n": TensorProto.INT64, "go": TensorProto.BOOL, "x": TensorProto.FLOAT}
    ports |= {"again": TensorProto.BOOL, "y": TensorProto.FLOAT}
    values = [helper.make_tensor_value_info(name, kind, []) for name, kind in ports.items()]
    steps = [helper.make_node("Identity", ["go"], ["again"]), helper.make_node("Sin", ["x"], ["y"])]
    body = helper.make_graph(steps, "body", values[:3], values[3:])
    loop = helper.make_node("Loop", ["count", "true", "start"], ["end"], body=body)
    scalar = (TensorProto.FLOAT, [])
    return save_onnx(
        path, [loop], {"start": scalar}, {"end": scalar}, {"count": 2**62, "true": True}
    )


def save_tflite(path, tensors, operators, info=None, outputs=1):
    """`tensors` maps names to a constant or to (type, shape); the first is the input, the last the
    outputs. An operator is (name, inputs, output, options)."""
    model = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
    graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0], outputs=[])
    graph.outputs += range(len(tensors) - outputs, len(tensors))
    model.subgraphs = [graph]

    def store(content):
        model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(model.buffers) - 1

    for name, value in tensors.items():
        constant = isinstance(value, np.ndarray)
        dtype, shape = (value.dtype.name, value.shape) if constant else value
        kind = getattr(schema.TensorType, dtype.upper())
        buffer = store(value.tobytes()) if constant else 0
        graph.tensors.append(schema.TensorT(list(shape), kind, buffer, name))
    index = {name: position for position, name in enumerate(tensors)} | {None: -1}
    for position, (name, inputs, output, options) in enumerate(operators):
        code = getattr(schema.BuiltinOperator, name)
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        sources = [index[source] for source in inputs]
        graph.operators.append(schema.OperatorT(position, sources, [index[output]], kind, options))
    if info:
        model.metadata = [schema.MetadataT(METADATA_KEY, store(info.to_json().encode()))]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def tflite_classifier(path, size=32, width=8, info=None):
    """The same network as onnx_classifier. XNNPACK declines its CAST."""
    tensors = {
        "image": ("uint8", (1, size, size, 3)),
        "cast": ("float32", (1, size, size, 3)),
        "filter": _weights(width, 3, 3, 3).transpose(0, 2, 3, 1) / 255,
        "bias": _weights(width),
        "features": ("float32", (1, size, size, width)),
        "axes": np.array([1, 2], np.int32),
        "mean": ("float32", (1, width)),
        "linear": _weights(CLASSES, width),
        "logits": ("float32", (1, CLASSES)),
        "scores": ("float32", (1, CLASSES)),
    }
    operators = [
        ("CAST", ["image"], "cast", None),
        ("CONV_2D", ["cast", "filter", "bias"], "features", schema.Conv2DOptionsT(0, 1, 1)),
        ("MEAN", ["features", "axes"], "mean", schema.ReducerOptionsT()),
        ("FULLY_CONNECTED", ["mean", "linear", None], "logits", schema.FullyConnectedOptionsT()),
        ("SOFTMAX", ["logits"], "scores", schema.SoftmaxOptionsT(1.0)),
    ]
    return save_tflite(path, tensors, operators, info)


def tflite_detector(path, scores):
    """Letterboxes to 32 x 32, and always finds the same two boxes, of classes "c" and "a"."""
    info = classifier_info(32)
    rule = replace(info.preprocessing, resize="letterbox")
    tensors = {
        "image": ("uint8", (1, 32, 32, 3)),
        "cast": ("float32", (1, 32, 32, 3)),
        "boxes": np.float32([[[0.5, 0.25, 1, 0.75], [0, 0, 1, 1]]]),
        "classes": np.float32([[2, 0]]),
        "scores": np.float32([scores]),
        "count": np.float32([np.count_nonzero(scores)]),
    }
    info = replace(info, task="detect", preprocessing=rule)
    return save_tflite(path, tensors, [("CAST", ["image"], "cast", None)], info, outputs=4)
