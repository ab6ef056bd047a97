"""What differs between the runtimes that a plan is made for."""

import math
from dataclasses import dataclass

# Operators whose result holds elements of their inputs, or blends of them, on the same grid.
MOVING = frozenset({"Reshape", "Transpose", "Slice", "Take", "Concat", "Pad", "MaxPool", "Resize"})

# XNNPACK runs a larger depthwise kernel through its general path, about ten times as slowly.
MOST_DEPTHWISE_TAPS = 25
# Both runtimes' depthwise kernels take channels in blocks of this many.
DEPTHWISE_BLOCK = 16


@dataclass(frozen=True)
class Target:
    # The largest weight of a convolution or matrix product that is not depthwise.
    weight_limit: int
    # The operators, besides weighted and moving ones, that it runs faster in INT8.
    arithmetic: frozenset[str]
    # Whether uint8 pixels become its integers directly. XNNPACK takes that only by way of float,
    # and then fuses the two conversions into a table.
    reads_pixels: bool = True
    # Larger depthwise kernels stay float, where the writer can split them.
    depthwise_taps: float = math.inf
    # Whether it has layers with integer weights, float results, and inputs rounded on each run.
    dynamic: bool = False
    # In ns an element: converting where float meets INT8, and an activation without its table.
    conversion_cost: float = 0.07
    activation_cost: float = 0.1
    # Whether no operator may stay in float.
    integer_only: bool = False


LITERT = Target(
    127,
    frozenset({"Add", "Sub", "Mul", "Mean", "MatMul"}),
    reads_pixels=False,
    depthwise_taps=MOST_DEPTHWISE_TAPS,
    dynamic=True,
)
# On x86 without VNNI, ONNX Runtime adds two products of uint8 and int8 in 16 bits, saturating.
# 2 * 255 * 64 still fits. Its float and INT8 kernels use different layouts, so each conversion
# also moves the data twice, and it has no table for most activations.
ONNX_RUNTIME = Target(
    64,
    frozenset({"Add", "Mul", "Mean", "MatMul", "AveragePool"}),
    conversion_cost=0.4,
    activation_cost=0,
)
INTEGER_ONLY = Target(
    127,
    LITERT.arithmetic
    | {"Abs", "Clip", "Elu", "Exp", "Gelu", "HardSwish", "LeakyRelu", "PRelu", "Rsqrt", "Sigmoid"}
    | {"Softmax", "Sum", "Tanh", "AveragePool"},
    integer_only=True,
)
