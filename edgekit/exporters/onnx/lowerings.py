"""Each operator of the graph as ONNX nodes."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from edgekit.exporters.onnx.emitter import Emitter, Operand, lowers, unsigned
from edgekit.exporters.shared_forms import GATE_GRID
from edgekit.graph.builder import slice_ranges
from edgekit.graph.grids import Grid, grid_of, integer_bias
from edgekit.graph.nodes import UNARY, attribute, inputs, result, shape, source

REDUCTIONS = {"Mean": "ReduceMean", "Sum": "ReduceSum", "Amax": "ReduceMax", "Amin": "ReduceMin"}
RESIZE_MODES = {
    "bilinear": {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
    "aligned": {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    "repeat": {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
    | {"nearest_mode": "floor"},
}


def _settings(node: ir.Node, *names: str) -> dict[str, Any]:
    return {name: attribute(node, name) for name in names if name in node.attributes}


@lowers("Input")
def _input(e: Emitter, node: ir.Node) -> str:
    return str(source(node).name)


@lowers("Pixels")
def _pixels(e: Emitter, node: ir.Node) -> str:
    image, sizes = str(source(node).name), shape(result(node))
    if sizes[1] == 1:
        planes = e.emit("Reshape", image, sizes)
    else:
        planes = e.emit("Transpose", image, perm=[0, 3, 1, 2])
    return planes if e.int8 else e.emit("Cast", planes, to=TensorProto.FLOAT)


@lowers("Output")
def _output(e: Emitter, node: ir.Node) -> str:
    return e.emit("Identity", e.stored(source(node)), output=str(result(node).name))


@lowers("Reshape", "Expand")
def _reshape(e: Emitter, node: ir.Node) -> str:
    return e.emit(node.op_type, e.stored(source(node)), shape(result(node)))


@lowers("Transpose", "Concat")
def _move(e: Emitter, node: ir.Node) -> str:
    return e.emit(node.op_type, *map(e.stored, inputs(node)), **_settings(node, "perm", "axis"))


@lowers("Slice")
def _slice(e: Emitter, node: ir.Node) -> str:
    lengths = shape(source(node))
    cuts = [
        (r.start, r.stop, axis, r.step)
        for axis, r in enumerate(slice_ranges(node))
        if len(r) != lengths[axis]
    ]
    return e.emit("Slice", e.stored(source(node)), *zip(*cuts, strict=True))


@lowers("Take")
def _take(e: Emitter, node: ir.Node) -> str:
    indices = attribute(node, "indices")
    return e.emit("Gather", e.stored(source(node)), indices, axis=attribute(node, "axis"))


@lowers("Pad")
def _pad(e: Emitter, node: ir.Node) -> str:
    zero = [np.array(attribute(node, "zero") + 128, np.uint8)] if e.int8 else []
    return e.emit("Pad", e.stored(source(node)), attribute(node, "pads"), *zero)


@lowers(*UNARY - {"Clip", "Silu", "HardSigmoid", "HardSwish"}, "Softmax")
@lowers("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "MatMul")
def _same_name(e: Emitter, node: ir.Node) -> str:
    settings = _settings(node, "alpha", "approximate", "axis")
    return e.rounded(e.emit(node.op_type, *map(e.real, inputs(node)), **settings))


@lowers("HardSigmoid")
def _hard_sigmoid(e: Emitter, node: ir.Node) -> str:
    return e.rounded(e.emit("HardSigmoid", e.real(source(node)), alpha=1 / 6, beta=0.5))


@lowers("HardSwish")
def _hard_swish(e: Emitter, node: ir.Node) -> str:
    x = source(node)
    if not e.int8:
        return e.emit("HardSwish", e.real(x))
    # Saturating x + 3 on a grid from 0 to 6 gives the gate, read on a grid from 0 to 1.
    three = e.dequantize(np.array(255, np.uint8), Grid(3 / 255, -128))
    gate = e.quantize(e.emit("Add", e.real(x), three), Grid(6 * GATE_GRID.step, GATE_GRID.zero))
    return e.rounded(e.emit("Mul", e.real(x), e.dequantize(gate, GATE_GRID)))


@lowers("Rsqrt")
def _rsqrt(e: Emitter, node: ir.Node) -> str:
    return e.rounded(e.emit("Reciprocal", e.emit("Sqrt", e.real(source(node)))))


@lowers("Clip")
def _clip(e: Emitter, node: ir.Node) -> str:
    x, bounds = e.stored(source(node)), (attribute(node, "low"), attribute(node, "high"))
    if e.int8:
        return e.emit("Clip", x, *unsigned(np.array(bounds), grid_of(source(node))))
    if bounds == (0, math.inf):
        return e.emit("Relu", x)
    operands = [np.array(bound, np.float32) if math.isfinite(bound) else "" for bound in bounds]
    return e.emit("Clip", x, *operands)


@lowers("Greater", "Equal")
def _compare(e: Emitter, node: ir.Node) -> str:
    return e.emit("Cast", e.emit(node.op_type, *map(e.real, inputs(node))), to=TensorProto.FLOAT)


@lowers("Where")
def _where(e: Emitter, node: ir.Node) -> str:
    condition, *choices = map(e.real, inputs(node))
    return e.emit("Where", e.emit("Cast", condition, to=TensorProto.BOOL), *choices)


@lowers("ArgMax")
def _arg_max(e: Emitter, node: ir.Node) -> str:
    found = e.emit("ArgMax", e.real(source(node)), axis=attribute(node, "axis"))
    return e.emit("Cast", found, to=TensorProto.FLOAT)


@lowers(*REDUCTIONS)
def _reduce(e: Emitter, node: ir.Node) -> str:
    x, axes = e.real(source(node)), list(attribute(node, "axes"))
    if node.op_type == "Mean" and shape(result(node)) == (*shape(source(node))[:2], 1, 1):
        return e.rounded(e.emit("GlobalAveragePool", x))
    return e.rounded(e.emit(REDUCTIONS[node.op_type], x, axes))


@lowers("Normalize")
def _normalize(e: Emitter, node: ir.Node) -> str:
    sizes = shape(source(node))[attribute(node, "axis") :]
    gain, bias = np.ones(sizes, np.float32), np.zeros(sizes, np.float32)
    settings = _settings(node, "axis", "epsilon")
    return e.rounded(e.emit("LayerNormalization", e.real(source(node)), gain, bias, **settings))


def _weights(e: Emitter, node: ir.Node) -> list[Operand]:
    weight, axis = attribute(node, "weight"), int(node.op_type == "ConvTranspose")
    weight = weight.swapaxes(0, axis)
    if not e.int8:
        return [weight, attribute(node, "bias")]
    bias, bias_steps = integer_bias(node)
    steps = attribute(node, "weight_steps")
    return [
        e.emit("DequantizeLinear", weight, steps, np.zeros(len(steps), np.int8), axis=axis),
        e.emit("DequantizeLinear", bias, bias_steps, axis=0),
    ]


@lowers("Conv", "ConvTranspose")
def _conv(e: Emitter, node: ir.Node) -> str:
    settings = _settings(node, "strides", "pads", "dilations")
    settings |= {"group": attribute(node, "groups", 1)}
    settings |= {"kernel_shape": attribute(node, "weight").shape[2:]}
    return e.rounded(e.emit(node.op_type, e.real(source(node)), *_weights(e, node), **settings))


@lowers("Linear")
def _linear(e: Emitter, node: ir.Node) -> str:
    """As Gemm, the one product with a bias that ONNX Runtime has in INT8."""
    x = source(node)
    flat = len(shape(x)) == 2
    rows = e.stored(x) if flat else e.emit("Reshape", e.stored(x), (-1, shape(x)[-1]))
    rows = e.dequantize(rows, grid_of(x)) if e.int8 else rows
    y = e.rounded(e.emit("Gemm", rows, *_weights(e, node), transB=1))
    return y if flat else e.emit("Reshape", y, shape(result(node)))


@lowers("MaxPool", "AveragePool")
def _pool(e: Emitter, node: ir.Node) -> str:
    settings = _settings(node, "strides", "pads") | {"kernel_shape": attribute(node, "kernel")}
    return e.rounded(e.emit(node.op_type, e.real(source(node)), **settings))


@lowers("Resize")
def _resize(e: Emitter, node: ir.Node) -> str:
    x, mode = e.real(source(node)), RESIZE_MODES[attribute(node, "mode")]
    return e.rounded(e.emit("Resize", x, "", "", shape(result(node)), **mode))
