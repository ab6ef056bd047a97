"""Lowerings of elementwise operators and reductions. They work in whatever layout they find."""

import math

import numpy as np
import onnx_ir as ir
from ai_edge_litert.schema_py_generated import ActivationFunctionType, TensorType

from edgekit.exporters.tflite import layout as layouts
from edgekit.exporters.tflite.emitter import Emitter, Placed, lowers
from edgekit.exporters.tflite.layout import CHANNELS_LAST, Piece
from edgekit.exporters.tflite.lower_movement import AxisFrame
from edgekit.exporters.tflite.program import Tensor, constant_tensor, integers
from edgekit.graph.grids import grid_of
from edgekit.graph.nodes import (
    VIEWS,
    attribute,
    constant,
    inputs,
    made_by,
    only_user,
    result,
    shape,
    source,
)

UNARY = {
    **{name: name.upper() for name in ("Abs", "Ceil", "Cos", "Elu", "Exp", "Floor", "Gelu")},
    **{name: name.upper() for name in ("Log", "Round", "Rsqrt", "Sin", "Sqrt", "Tanh")},
    "HardSwish": "HARD_SWISH",
    "LeakyRelu": "LEAKY_RELU",
    "Sigmoid": "LOGISTIC",
}
BROADCASTING = {
    **{name: name.upper() for name in ("Add", "Sub", "Mul", "Div", "Pow", "Greater", "Equal")},
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "PRelu": "PRELU",
    "Where": "SELECT_V2",
}
REDUCING = {"Mean": "MEAN", "Sum": "SUM", "Amax": "REDUCE_MAX", "Amin": "REDUCE_MIN"}
CLIPS = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
FUSES_A_CLIP = {"CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "SUB", "MUL", "MAX_POOL_2D"}
# Kernels pay a call for each row, so a constant is repeated until rows are this long.
SHORTEST_ROW = 16


def _as_found(e: Emitter, node: ir.Node) -> Placed:
    layout = e.first_form(source(node)).layout
    return Placed(e.get(source(node), layout), layout)


@lowers(*UNARY)
def _unary(e: Emitter, node: ir.Node) -> Placed:
    x = _as_found(e, node)
    options = {}
    if node.op_type == "Gelu":
        options["approximate"] = attribute(node, "approximate") == "tanh"
    if node.op_type == "LeakyRelu":
        options["alpha"] = attribute(node, "alpha")
    return Placed(e.emit(UNARY[node.op_type], [x.tensor], x.tensor.shape, **options), x.layout)


@lowers("Clip")
def _clip(e: Emitter, node: ir.Node) -> Placed:
    x, low, high = _as_found(e, node), attribute(node, "low"), attribute(node, "high")
    tensor, name = x.tensor, CLIPS.get((low, high))
    if name is None:
        for operator, bound in (("MAXIMUM", low), ("MINIMUM", high)):
            if math.isfinite(bound):
                tensor = e.move(operator, [tensor, e.filled([1], tensor, bound)], tensor.shape)
        return Placed(tensor, x.layout)
    maker = next((op for op in reversed(e.program.operators) if tensor in op.outputs), None)
    # A view or an earlier clip hands on a tensor that others may read too.
    private = only_user(source(node)) and not made_by(source(node), *VIEWS, "Clip")
    keeps_grid = not e.int8 or tensor.grid == grid_of(result(node))
    if maker is not None and maker.name in FUSES_A_CLIP and private and keeps_grid:
        maker.options["fusedActivationFunction"] = getattr(ActivationFunctionType, name)
        return x
    return Placed(e.emit(name, [tensor], tensor.shape), x.layout)


def _leading_operand(e: Emitter, node: ir.Node) -> tuple[list[Piece], tuple[int, ...]]:
    """The pieces that the result will lie in, and the dimensions of the operand that has them."""
    sizes = shape(result(node))
    usual = layouts.from_order(sizes, CHANNELS_LAST) if len(sizes) == 4 else layouts.plain(sizes)
    full = [v for v in inputs(node) if shape(v) == sizes and constant(v) is None]
    if not full:
        return layouts.to_pieces(usual, sizes), ()
    leader = min(full, key=lambda value: e.first_form(value).layout != usual)
    return e.pieces(leader), e.first_form(leader).tensor.shape


@lowers(*BROADCASTING)
def _broadcasting(e: Emitter, node: ir.Node) -> Placed:
    values, name = inputs(node), BROADCASTING[node.op_type]
    pieces, current = _leading_operand(e, node)
    dimensions = layouts.frame(pieces, lambda a: tuple(shape(v)[a] > 1 for v in values), current)
    sizes = [length for length, _ in dimensions] or [1]
    operands = []
    for index, value in enumerate(values):
        own = [length if present[index] else 1 for length, present in dimensions] or [1]
        tensor = e.get(value, layouts.from_pieces(pieces, shape(value)), own)
        operands.append(_with_long_rows(tensor, sizes))
    if name == "SELECT_V2":
        operands[0] = cast(e, operands[0], "bool")
    if name == "MUL" and values[0] is values[1] and not e.int8:
        output = e.emit("SQUARE", operands[:1], sizes)
    elif name in ("GREATER", "EQUAL"):
        output = cast(e, e.emit(name, operands, sizes, "bool"), "float32")
    else:
        output = e.emit(name, operands, sizes)
    return Placed(output, layouts.from_pieces(pieces, shape(result(node))))


def _with_long_rows(tensor: Tensor, sizes: list[int]) -> Tensor:
    if tensor.data is None or tensor.data.size == 1:
        return tensor
    if len(sizes) < 3 or not 1 < tensor.shape[-1] < SHORTEST_ROW:
        return tensor
    tiled = np.broadcast_to(tensor.data, (*tensor.shape[:-2], *sizes[-2:]))
    return constant_tensor(tiled, grid=tensor.grid)


def cast(e: Emitter, tensor: Tensor, dtype: str) -> Tensor:
    types = [getattr(TensorType, name.upper()) for name in (tensor.dtype, dtype)]
    return e.emit("CAST", [tensor], tensor.shape, dtype, inDataType=types[0], outDataType=types[1])


@lowers(*REDUCING)
def _reduce(e: Emitter, node: ir.Node) -> Placed:
    x, axes = source(node), attribute(node, "axes")
    pieces = e.pieces(x)
    dimensions = layouts.frame(pieces, lambda axis: axis in axes, e.first_form(x).tensor.shape)
    tensor = e.get(x, layouts.from_pieces(pieces, shape(x)), [n for n, _ in dimensions])
    reduced = [index for index, (n, goes) in enumerate(dimensions) if goes and n > 1]
    sizes = [1 if goes else n for n, goes in dimensions]
    output = e.emit(REDUCING[node.op_type], [tensor, integers(reduced)], sizes, keepDims=True)
    return Placed(output, layouts.from_pieces(pieces, shape(result(node))))


@lowers("Softmax")
def _softmax(e: Emitter, node: ir.Node) -> Placed:
    axis = attribute(node, "axis")
    frame = AxisFrame(e, [a for a in e.order(source(node)) if a != axis] + [axis], [axis])
    x = frame.get(source(node))
    return e.placed(e.emit("SOFTMAX", [x], x.shape, beta=1.0), frame.order)


@lowers("ArgMax")
def _arg_max(e: Emitter, node: ir.Node) -> Placed:
    axis = attribute(node, "axis")
    frame = AxisFrame(e, e.order(source(node)), [axis])
    x, index = frame.get(source(node)), frame.index(axis)
    sizes = x.shape[:index] + x.shape[index + 1 :]
    found = e.emit("ARG_MAX", [x, integers([index])], sizes, "int32", outputType=TensorType.INT32)
    return e.placed(cast(e, found, "float32"), frame.order)
