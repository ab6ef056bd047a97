"""Operator versions, by which an old runtime refuses a file instead of misreading it.

The rules and releases are those of LiteRT's op_version.cc and runtime_version.cc.
"""

from edgekit.exporters.tflite.program import Operator

# Signatures came in 2.5, after most of the operator versions used here.
OLDEST_RELEASE = (2, 5)
LATER_RELEASES = {
    ("CONV_2D", 6): (2, 9),
    ("GELU", 1): (2, 9),
    ("GELU", 2): (2, 9),
    ("PAD", 4): (2, 6),
    ("EXP", 2): (2, 12),
    ("LOG", 2): (2, 15),
    ("SQRT", 2): (2, 21),
}
HIGH_RANK_VERSIONS = {"SUB": 3, "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "PAD": 4, "SLICE": 5}
HIGH_RANK_VERSIONS |= {"STRIDED_SLICE": 4}
# Every other operator is version 2 in INT8.
INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "RESHAPE": 1, "QUANTIZE": 1}
INT8_VERSIONS |= {"HARD_SWISH": 1, "LEAKY_RELU": 1, "PRELU": 1, "RELU_N1_TO_1": 1, "ELU": 1}


def operator_version(operator: Operator) -> int:
    name, options, (x, *others) = operator.name, operator.options, operator.inputs
    if operator.custom_options is not None:
        return 1
    if name == "CONV_2D" and x.shape[3] != others[0].shape[3]:
        return 6
    if name == "CONV_2D" and x.dtype != others[0].dtype:
        return 5
    if name == "TRANSPOSE_CONV" or options.get("halfPixelCenters"):
        return 3
    if len(x.shape) > 4 and name in HIGH_RANK_VERSIONS:
        return HIGH_RANK_VERSIONS[name]
    if x.dtype != "int8":
        dilated = max(options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)) > 1
        return 2 if name == "DEPTHWISE_CONV_2D" and dilated else 1
    if name == "MUL":
        left, right, output = (t.grid.step for t in (x, *others, *operator.outputs) if t.grid)
        return 3 if left * right >= output else 2
    return INT8_VERSIONS.get(name, 2)


def oldest_release(operators: list[Operator]) -> tuple[int, int]:
    keys = ((operator.name, operator_version(operator)) for operator in operators)
    return max((LATER_RELEASES.get(key, OLDEST_RELEASE) for key in keys), default=OLDEST_RELEASE)
