"""Reading a .tflite file's contents."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgekit.info import METADATA_KEY, ModelInfo
from edgekit.runtimes.contents import Contents, Port, Shape, settle

# The schema classes' own annotations say str and list where reading gives bytes and arrays.
Table = Any
OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items()}
TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items()}
# Operators whose work does not follow from their tensors' shapes alone.
UNCOUNTABLE = ("LSTM", "RNN", "SVDF", "WHILE", "IF", "STABLEHLO", "CONV_3D_TRANSPOSE", "Flex")


def read_tflite(path: Path, input_shapes: Sequence[Shape]) -> Contents:
    content = path.read_bytes()
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise ValueError("it does not start as a TFLite file does")
    model = schema.ModelT.InitFromPackedBuf(content)
    if any(buffer.offset + buffer.size > len(content) for buffer in model.buffers):
        raise ValueError("a buffer lies past its end")
    graph = model.subgraphs[0]
    operators = [
        (_operator_name(model.operatorCodes[operator.opcodeIndex]), operator)
        for operator in graph.operators or ()
    ]
    inputs = [_port(graph.tensors[index]) for index in graph.inputs]
    countable = not any(port.is_open for port in inputs) and not any(
        part in name for name, _ in operators for part in UNCOUNTABLE
    )
    work = sum(_multiply_adds(name, operator, graph.tensors) for name, operator in operators)
    records = {entry.name.decode(): model.buffers[entry.buffer] for entry in model.metadata or ()}
    record = records.get(METADATA_KEY)
    return Contents(
        path=path,
        format="tflite",
        info=ModelInfo.from_json(bytes(record.data), path) if record else None,
        inputs=settle(inputs, input_shapes, path),
        outputs=[_port(graph.tensors[index]) for index in graph.outputs],
        operators=dict(Counter(name for name, _ in operators).most_common()),
        quantized=any(_is_quantized(tensor) for tensor in _weights(model)),
        stored_weights=sum(prod(_shape(tensor)) for tensor in _weights(model)),
        stored_multiply_adds=work if countable else None,
    )


def _operator_name(code: Table) -> str:
    if code.customCode:
        return code.customCode.decode()
    # Old files have only the narrow field, and new ones cap it at 127.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return OPERATOR_NAMES.get(number, f"operator {number}")


def _shape(tensor: Table) -> Shape:
    return () if tensor.shape is None else tuple(map(int, tensor.shape))


def _is_quantized(tensor: Table) -> bool:
    scale = tensor.quantization and tensor.quantization.scale
    return scale is not None and len(scale) > 0


def _port(tensor: Table) -> Port:
    signature = tensor.shapeSignature
    sizes = _shape(tensor) if signature is None or not len(signature) else signature
    quantization = None
    if _is_quantized(tensor):
        zero_points = tensor.quantization.zeroPoint
        zero_point = 0 if zero_points is None else int(zero_points[0])
        quantization = (float(tensor.quantization.scale[0]), zero_point)
    return Port(
        (tensor.name or b"").decode(errors="replace"),
        tuple(int(size) if size >= 0 else None for size in sizes),
        TYPE_NAMES[tensor.type],
        quantization,
    )


def _weights(model: Table) -> list[Table]:
    """The constants that stand for real numbers, as opposed to shapes, axes and paddings."""
    return [
        tensor
        for graph in model.subgraphs
        for tensor in graph.tensors
        if (model.buffers[tensor.buffer].data is not None or model.buffers[tensor.buffer].size)
        and ("float" in TYPE_NAMES[tensor.type] or _is_quantized(tensor))
    ]


def _multiply_adds(name: str, operator: Table, tensors: list[Table]) -> int:
    def operand(position: int) -> Shape:
        return _shape(tensors[operator.inputs[position]])

    per_output: int
    match name:
        case "CONV_2D" | "FULLY_CONNECTED":
            per_output = prod(operand(1)[1:])
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            per_output = prod(operand(1)[:-1])
        case "BATCH_MATMUL":
            transposed = operator.builtinOptions and operator.builtinOptions.adjX
            per_output = operand(0)[-2 if transposed else -1]
        case "TRANSPOSE_CONV":
            return prod(operand(2)) * prod(operand(1)[:-1])
        case _:
            return 0
    return per_output * prod(_shape(tensors[operator.outputs[0]]))
