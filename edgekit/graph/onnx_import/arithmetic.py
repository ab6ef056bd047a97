"""Elementwise operators, reductions and norms. Booleans and integers travel as floats."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder, Operand
from edgekit.graph.nodes import Array, along, shape
from edgekit.graph.onnx_import.call import CONVERTERS, Call, converts

REDUCTIONS = {"ReduceMean": "Mean", "ReduceSum": "Sum", "ReduceMax": "Amax", "ReduceMin": "Amin"}


def combine(b: Builder, operator: str, left: Operand, right: Operand) -> ir.Value:
    """A binary operator; with one constant operand, the simpler node that it amounts to."""
    x, other = (left, right) if isinstance(left, ir.Value) else (right, left)
    if isinstance(other, ir.Value) or not isinstance(x, ir.Value):
        return b.broadcast(operator, left, right)
    c = np.asarray(other, np.float32)
    sizes = np.broadcast_shapes(shape(x), c.shape)
    if math.prod(sizes) == math.prod(shape(x)):
        first, x = x is left, b.reshape(x, sizes)
        if operator == "Add":
            return b.affine(x, 1, c)
        if operator == "Mul":
            return b.affine(x, c)
        if operator == "Sub":
            return b.affine(x, 1, -c) if first else b.affine(x, -1, c)
        if operator == "Div" and first and c.all():
            return b.affine(x, 1 / c)
        if operator in ("Max", "Min") and c.size == 1:
            return b.clip(x, low=c.item()) if operator == "Max" else b.clip(x, high=c.item())
    return b.broadcast(operator, left, right)


@converts("Add", "Sub", "Mul", "Max", "Min", "Sum", "And", "Or", "Greater", "Equal")
def _binary(call: Call) -> ir.Value:
    name = call.node.op_type
    operator = {"Sum": "Add", "And": "Mul", "Or": "Max"}.get(name, name)
    return reduce(lambda left, right: combine(call.b, operator, left, right), call.arguments)


@converts("Div")
def _divide(call: Call) -> ir.Value:
    left, right = call.arguments
    dtype = call.node.outputs[0].dtype
    if dtype is not None and dtype.is_integer():
        return _truncate(call.b, call.b.broadcast("Div", left, right))
    return combine(call.b, "Div", left, right)


@converts("Less", "LessOrEqual", "GreaterOrEqual", "Xor")
def _comparison(call: Call) -> ir.Value:
    name, (left, right) = call.node.op_type, call.arguments
    if name in ("Less", "GreaterOrEqual"):
        left, right = right, left
    holds = call.b.broadcast("Equal" if name == "Xor" else "Greater", left, right)
    return holds if name == "Less" else call.b.affine(holds, -1, 1)


@converts("Where")
def _where(call: Call) -> ir.Value:
    condition, chosen, other = call.arguments
    if isinstance(condition, np.ndarray) and (condition.all() or not condition.any()):
        sizes = np.broadcast_shapes(*(shape(call.b.value(a)) for a in call.arguments))
        return combine(call.b, "Add", chosen if condition.all() else other, np.zeros(sizes))
    return call.b.broadcast("Where", condition, chosen, other)


@converts("IsNaN", "IsInf")
def _never(call: Call) -> Array:
    # Exporters guard softmax with these. An export that did produce such values fails its check.
    return np.zeros(call.shape, bool)


@converts("Pow")
def _power(call: Call) -> ir.Value:
    b, exponent = call.b, call.arguments[1]
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= call.rank:
        power = exponent.item()
        if abs(power) in (0.5, 1, 2, 3, 4):
            y = b.unary("Sqrt", call.x) if abs(power) == 0.5 else call.x
            for _ in range(int(abs(power)) - 1):
                y = b.broadcast("Mul", y, call.x)
            return y if power > 0 else b.broadcast("Div", 1.0, y)
    return b.broadcast("Pow", *call.arguments)


@converts("Mod")
def _remainder(call: Call) -> ir.Value:
    b, (left, right) = call.b, call.arguments
    ratio = b.broadcast("Div", left, right)
    whole = _truncate(b, ratio) if call.setting("fmod") else b.unary("Floor", ratio)
    return combine(b, "Sub", left, combine(b, "Mul", whole, right))


@converts("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "HardSwish", "Log")
@converts("Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh")
def _unary(call: Call) -> ir.Value:
    return call.b.unary(call.node.op_type, call.x)


@converts("Clip")
def _clip(call: Call) -> ir.Value:
    x = call.x
    for operator, bound in zip(("Max", "Min"), call.arguments[1:], strict=False):
        x = x if bound is None else combine(call.b, operator, x, bound)
    return x


@converts("Cast", "CastLike")
def _cast(call: Call) -> ir.Value | Array:
    x = call.arguments[0]
    if call.node.op_type == "Cast":
        dtype = ir.DataType(call.setting("to"))
    elif isinstance(like := call.arguments[1], np.ndarray):
        dtype = ir.DataType.from_numpy(like.dtype)
    else:
        dtype = ir.DataType.FLOAT
    if isinstance(x, np.ndarray):
        return x.astype(np.float32)
    if dtype == ir.DataType.BOOL:
        return call.b.broadcast("Greater", call.b.unary("Abs", x), 0.0)
    return _truncate(call.b, x) if dtype.is_integer() else x


def _truncate(b: Builder, x: ir.Value) -> ir.Value:
    return b.broadcast("Mul", b.unary("Sign", x), b.unary("Floor", b.unary("Abs", x)))


def _softplus(b: Builder, x: ir.Value) -> ir.Value:
    tail = b.unary("Exp", b.affine(b.unary("Abs", x), -1))
    return b.broadcast("Add", b.clip(x, 0), b.unary("Log", b.affine(tail, 1, 1)))


def _elu(b: Builder, x: ir.Value, alpha: float) -> ir.Value:
    if alpha == 1:
        return b.unary("Elu", x)
    return b.broadcast("Add", b.clip(x, 0), b.affine(b.unary("Elu", b.clip(x, high=0)), alpha))


def _hard_sigmoid(b: Builder, x: ir.Value, alpha: float, beta: float) -> ir.Value:
    return b.unary("HardSigmoid", b.affine(x, round(6 * alpha, 6), 6 * beta - 3))


_COMPOSED: dict[str, Callable[[Call, Builder, ir.Value], ir.Value]] = {
    "Identity": lambda c, b, x: x,
    "Dropout": lambda c, b, x: x,
    "Neg": lambda c, b, x: b.affine(x, -1),
    "Not": lambda c, b, x: b.affine(x, -1, 1),
    "Reciprocal": lambda c, b, x: b.broadcast("Div", 1.0, x),
    "Relu": lambda c, b, x: b.clip(x, 0),
    "LeakyRelu": lambda c, b, x: b.unary("LeakyRelu", x, alpha=c.setting("alpha", 0.01)),
    "PRelu": lambda c, b, x: b.broadcast("PRelu", x, c.constant(1)),
    "Gelu": lambda c, b, x: b.unary("Gelu", x, approximate=c.setting("approximate", "none")),
    "HardSigmoid": lambda c, b, x: _hard_sigmoid(
        b, x, c.setting("alpha", 0.2), c.setting("beta", 0.5)
    ),
    "Elu": lambda c, b, x: _elu(b, x, c.setting("alpha", 1.0)),
    "Celu": lambda c, b, x: b.affine(
        b.unary("Elu", b.affine(x, 1 / c.setting("alpha", 1.0))), c.setting("alpha", 1.0)
    ),
    "Selu": lambda c, b, x: b.affine(
        _elu(b, x, c.setting("alpha", 1.6732632)), c.setting("gamma", 1.050701)
    ),
    "Softplus": lambda c, b, x: _softplus(b, x),
    "Mish": lambda c, b, x: b.broadcast("Mul", x, b.unary("Tanh", _softplus(b, x))),
    "Softsign": lambda c, b, x: b.broadcast("Div", x, b.affine(b.unary("Abs", x), 1, 1)),
    "Tan": lambda c, b, x: b.broadcast("Div", b.unary("Sin", x), b.unary("Cos", x)),
    "Softmax": lambda c, b, x: b.unary("Softmax", x, axis=c.axis(-1)),
    "LogSoftmax": lambda c, b, x: b.broadcast("Sub", x, _log_sum_exp(b, x, [c.axis(-1)])),
    "GlobalAveragePool": lambda c, b, x: b.reduce("Mean", x, range(2, c.rank)),
    "GlobalMaxPool": lambda c, b, x: b.reduce("Amax", x, range(2, c.rank)),
}
CONVERTERS.update(
    dict.fromkeys(_COMPOSED, lambda call: _COMPOSED[call.node.op_type](call, call.b, call.x))
)


def _log_sum_exp(b: Builder, x: ir.Value, axes: list[int]) -> ir.Value:
    peak = b.reduce("Amax", x, axes)
    total = b.reduce("Sum", b.unary("Exp", b.broadcast("Sub", x, peak)), axes)
    return b.broadcast("Add", b.unary("Log", total), peak)


def _without(call: Call, y: ir.Value, axes: list[int]) -> ir.Value:
    if call.setting("keepdims", 1):
        return y
    return call.b.reshape(y, [n for axis, n in enumerate(call.shape) if axis not in axes])


@converts(*REDUCTIONS, "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp")
def _reduce(call: Call) -> ir.Value:
    b, x, name = call.b, call.x, call.node.op_type
    axes = [axis % call.rank for axis in call.integers(1, "axes")]
    if not axes and not call.setting("noop_with_empty_axes"):
        axes = list(range(call.rank))
    if name in REDUCTIONS:
        y = b.reduce(REDUCTIONS[name], x, axes)
    elif name == "ReduceLogSumExp":
        y = _log_sum_exp(b, x, axes)
    else:
        terms = b.unary("Abs", x) if name == "ReduceL1" else b.broadcast("Mul", x, x)
        y = b.reduce("Sum", terms, axes)
    return _without(call, b.unary("Sqrt", y) if name == "ReduceL2" else y, axes)


@converts("ArgMax", "ArgMin")
def _arg_max(call: Call) -> ir.Value:
    axis = call.axis()
    x = call.x if call.node.op_type == "ArgMax" else call.b.affine(call.x, -1)
    sizes = [1 if index == axis else n for index, n in enumerate(call.shape)]
    return _without(call, call.b.add("ArgMax", [x], sizes, axis=axis), [axis])


@converts("BatchNormalization")
def _batch_norm(call: Call) -> ir.Value:
    gain, bias, mean, variance = (call.constant(i).astype(np.float64) for i in range(1, 5))
    scale = gain / np.sqrt(variance + call.setting("epsilon", 1e-5))
    shift = bias - mean * scale
    return call.b.affine(call.x, along(scale, 1, call.rank), along(shift, 1, call.rank))


@converts("LayerNormalization", "RMSNormalization")
def _layer_norm(call: Call) -> ir.Value:
    centre = call.node.op_type == "LayerNormalization"
    y = call.b.normalize(call.x, call.axis(-1), call.setting("epsilon", 1e-5), centre)
    for operator, operand in zip(("Mul", "Add"), call.arguments[1:], strict=False):
        y = y if operand is None else combine(call.b, operator, y, operand)
    return y


@converts("InstanceNormalization", "GroupNormalization")
def _group_norm(call: Call) -> ir.Value:
    b, (batch, channels) = call.b, call.shape[:2]
    groups = call.setting("num_groups", channels)
    grouped = call.x if groups == channels else b.reshape(call.x, (batch, groups, -1))
    y = b.reshape(b.normalize(grouped, 2, call.setting("epsilon", 1e-5)), call.shape)
    gain, bias = (np.repeat(c, channels // len(c)) for c in (call.constant(1), call.constant(2)))
    return b.affine(y, along(gain, 1, call.rank), along(bias, 1, call.rank))


@converts("LpNormalization")
def _lp_norm(call: Call) -> ir.Value:
    b, x, squared = call.b, call.x, call.setting("p", 2) == 2
    terms = b.broadcast("Mul", x, x) if squared else b.unary("Abs", x)
    total = b.clip(b.reduce("Sum", terms, [call.axis(-1)]), 1e-30)
    return b.broadcast("Div", x, b.unary("Sqrt", total) if squared else total)


@converts("LRN")
def _local_response_norm(call: Call) -> ir.Value:
    b, x, width, channels = call.b, call.x, call.setting("size"), np.arange(call.shape[1])
    offsets = channels - channels[:, None]
    band = (offsets >= -((width - 1) // 2)) & (offsets <= width // 2)
    energy = b.conv(
        b.broadcast("Mul", x, x),
        band[..., None, None] * call.setting("alpha", 1e-4) / width,
        np.full(len(channels), call.setting("bias", 1.0)),
    )
    return b.broadcast("Mul", x, b.broadcast("Pow", energy, -call.setting("beta", 0.75)))
