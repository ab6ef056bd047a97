"""Serialising a program with LiteRT's schema classes."""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgekit.exporters.tflite.program import Operator, Program, Tensor
from edgekit.exporters.tflite.versions import operator_version

SCHEMA_VERSION = 3
BUFFER_ALIGNMENT = 16
OPTION_TABLES = {
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "DIV": "Div",
    "ARG_MAX": "ArgMax",
    "BATCH_MATMUL": "BatchMatMul",
    "CAST": "Cast",
    "CONCATENATION": "Concatenation",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "GATHER": "Gather",
    "GELU": "Gelu",
    "LEAKY_RELU": "LeakyRelu",
    "RESIZE_BILINEAR": "ResizeBilinear",
    "SOFTMAX": "Softmax",
    "STRIDED_SLICE": "StridedSlice",
    "TRANSPOSE_CONV": "TransposeConv",
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), "Reducer"),
}


class _AlignedBuffer(schema.BufferT):
    """The schema asks for aligned buffers, which its generated code does not provide."""

    data: Any

    def Pack(self, builder: flatbuffers.Builder) -> Any:
        builder.Prep(BUFFER_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def serialize(program: Program, metadata: Mapping[str, bytes]) -> bytes:
    operators = _live_operators(program)
    used = [t for op in operators for t in op.inputs + op.outputs]
    indices = {t: i for i, t in enumerate(dict.fromkeys(program.inputs + used))}
    contents: dict[bytes, int] = {}

    def buffer(content: bytes) -> int:
        # Equal constants share a buffer. Buffer 0 is reserved for tensors without one.
        return contents.setdefault(content, len(contents) + 1)

    ends = program.inputs + program.outputs
    tensors = [
        _table(
            schema.TensorT,
            name=t.name if t in ends else None if t.data is not None else f"{t.name}:{i}",
            shape=list(t.shape),
            hasRank=True,
            type=getattr(schema.TensorType, t.dtype.upper()),
            buffer=0 if t.data is None else buffer(t.data.tobytes()),
            quantization=_quantization(t),
        )
        for t, i in indices.items()
    ]
    codes: dict[tuple[str, int], int] = {}
    subgraph = _table(
        schema.SubGraphT,
        name="main",
        tensors=tensors,
        inputs=[indices[t] for t in program.inputs],
        outputs=[indices[t] for t in program.outputs],
        operators=[_operator(op, indices, codes) for op in operators],
    )
    inputs, outputs = (
        [_table(schema.TensorMapT, name=t.name, tensorIndex=indices[t]) for t in side]
        for side in (program.inputs, program.outputs)
    )
    signature = _table(
        schema.SignatureDefT, signatureKey="serving_default", inputs=inputs, outputs=outputs
    )
    entries = [_table(schema.MetadataT, name=k, buffer=buffer(v)) for k, v in metadata.items()]
    buffers = [_table(_AlignedBuffer, data=np.frombuffer(c, np.uint8)) for c in contents]
    model = _table(
        schema.ModelT,
        version=SCHEMA_VERSION,
        description="edgekit",
        operatorCodes=[_code(*key) for key in codes],
        subgraphs=[subgraph],
        buffers=[schema.BufferT(), *buffers],
        metadata=entries,
        signatureDefs=[signature],
    )
    builder = flatbuffers.Builder(sum(map(len, contents)) + 2**16)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _live_operators(program: Program) -> list[Operator]:
    needed, live = set(program.outputs), []
    for operator in reversed(program.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            live.append(operator)
    return live[::-1]


def _quantization(tensor: Tensor) -> Any:
    if tensor.grid is not None:
        steps, zeros = np.array([tensor.grid.step]), np.array([tensor.grid.zero])
    elif tensor.channel_steps is not None:
        steps, zeros = tensor.channel_steps, np.zeros(len(tensor.channel_steps))
    else:
        return None
    return _table(
        schema.QuantizationParametersT,
        scale=steps.astype(np.float32),
        zeroPoint=zeros.astype(np.int64),
        quantizedDimension=tensor.channel_axis,
    )


def _operator(op: Operator, indices: dict[Tensor, int], codes: dict[tuple[str, int], int]) -> Any:
    table = _table(
        schema.OperatorT,
        opcodeIndex=codes.setdefault((op.name, operator_version(op)), len(codes)),
        inputs=[indices[tensor] for tensor in op.inputs],
        outputs=[indices[tensor] for tensor in op.outputs],
    )
    if op.custom_options is not None:
        table.customOptions = np.frombuffer(op.custom_options, np.uint8)
    elif op.name in OPTION_TABLES:
        name = f"{OPTION_TABLES[op.name]}Options"
        table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        table.builtinOptions = _table(getattr(schema, f"{name}T"), **op.options)
    return table


def _code(name: str, version: int) -> Any:
    builtins = schema.BuiltinOperator
    code = getattr(builtins, name, builtins.CUSTOM)
    return _table(
        schema.OperatorCodeT,
        builtinCode=code,
        deprecatedBuiltinCode=min(code, builtins.PLACEHOLDER_FOR_GREATER_OP_CODES),
        customCode=name if code == builtins.CUSTOM else None,
        version=version,
    )
