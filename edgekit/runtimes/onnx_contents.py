"""Reading an .onnx file's contents."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from pathlib import Path

import onnx
import onnx.inliner
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from edgekit.errors import InputError
from edgekit.info import METADATA_KEY, ModelInfo
from edgekit.runtimes.contents import Contents, Port, Shape, settle

# The position of the weights among each operator's inputs.
CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "QGemm", "FusedGemm"}
UNCOUNTABLE = ("LSTM", "GRU", "RNN", "Loop", "If", "Scan", "Einsum", "Attention", "MatMul", "Conv")
QUANTIZERS = {"QuantizeLinear", "DequantizeLinear"}
# Shape inference reads the values of small constants only.
LARGEST_SHAPE_CONSTANT = 1024


def read_onnx(path: Path, input_shapes: Sequence[Shape]) -> Contents:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.output or not model.opset_import:
        raise ValueError("it holds no whole graph")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    fed = [value for value in graph.input if value.name not in constants]
    inputs = settle([_port(value) for value in fed], input_shapes, path)
    operators = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    record = {entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY)
    return Contents(
        path=path,
        format="onnx",
        info=ModelInfo.from_json(record, path) if record else None,
        inputs=inputs,
        outputs=[_port(value) for value in graph.output],
        operators=dict(operators.most_common()),
        quantized=any("uantize" in name or name.startswith("QLinear") for name in operators),
        stored_weights=_count_weights(graph, constants),
        companions=_companions(path, constants),
        stored_multiply_adds=_count_multiply_adds(model, fed, inputs),
    )


def _port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.HasField("tensor_type"):
        return Port(value.name, (), str(value.type.WhichOneof("value")).removesuffix("_type"))
    tensor = value.type.tensor_type
    shape = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
    return Port(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)


def _companions(path: Path, constants: dict[str, onnx.TensorProto]) -> tuple[str, ...]:
    names = {ExternalDataInfo(t).location for t in constants.values() if uses_external_data(t)}
    for name in names:
        if Path(name).anchor or ".." in Path(name).parts or not (path.parent / name).is_file():
            raise InputError(f"{path} keeps its weights in {name}. Put that file beside it.")
    return tuple(sorted(names))


def _count_weights(graph: onnx.GraphProto, constants: dict[str, onnx.TensorProto]) -> int:
    """Leaves out shapes, axes, scales and zero points."""
    used: set[str] = set()
    for node in graph.node:
        if node.op_type in QUANTIZERS or node.op_type in ("Resize", "Clip", "Pad"):
            used.update(node.input[:1])
        elif node.op_type.startswith("QLinear"):
            used.update(node.input[0:4:3], node.input[8:])
        elif node.op_type.endswith("Integer"):
            used.update(node.input[:2])
        else:
            used.update(node.input)
    return sum(
        prod(tensor.dims)
        for name, tensor in constants.items()
        if name in used and tensor.data_type not in (tensor.INT64, tensor.BOOL)
    )


def _count_multiply_adds(
    model: onnx.ModelProto, fed: list[onnx.ValueInfoProto], inputs: list[Port]
) -> int | None:
    """Changes `model`: it fixes the inputs' sizes and drops the weights' values."""
    if any(port.is_open for port in inputs):
        return None
    for value, port in zip(fed, inputs, strict=True):
        for size, fixed in zip(value.type.tensor_type.shape.dim, port.sizes, strict=True):
            size.dim_value = fixed
    for tensor in model.graph.initializer:
        if prod(tensor.dims) > LARGEST_SHAPE_CONSTANT:
            tensor.ClearField("raw_data")
    # Some tools leave stale shapes behind, which the runtime ignores and inference would not.
    del model.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes: dict[str, Shape] = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shape = value.type.tensor_type.shape
        if shape.dim and all(size.dim_value > 0 for size in shape.dim):
            shapes[value.name] = tuple(size.dim_value for size in shape.dim)
    try:
        return sum(_multiply_adds(node, shapes) for node in graph.node)
    except KeyError:
        return None


def _multiply_adds(node: onnx.NodeProto, shapes: dict[str, Shape]) -> int:
    """Raises KeyError where a shape, or the operator's way of working, is unknown."""
    if node.op_type in CONVOLUTIONS:
        weights = shapes[node.input[CONVOLUTIONS[node.op_type]]]
        return prod(shapes[node.output[0]]) * prod(weights[1:])
    if node.op_type == "ConvTranspose":
        return prod(shapes[node.input[0]]) * prod(shapes[node.input[1]][1:])
    if node.op_type in PRODUCTS:
        transposed = any(a.name == "transA" and a.i for a in node.attribute)
        return prod(shapes[node.output[0]]) * shapes[node.input[0]][-2 if transposed else -1]
    if any(part in node.op_type for part in UNCOUNTABLE):
        raise KeyError(node.op_type)
    return 0
