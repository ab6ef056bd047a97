"""Reading and annotating nodes."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

# Operators with a `weight` [outputs, inputs, ...] and a `bias` [outputs].
WEIGHTED = frozenset({"Conv", "ConvTranspose", "Linear"})
# Functions of one element alone.
UNARY = frozenset(
    {"Abs", "Ceil", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid"}
    | {"HardSwish", "LeakyRelu", "Log", "Round", "Sigmoid", "Sign", "Silu", "Sin", "Sqrt", "Tanh"}
)
VIEWS = frozenset({"Reshape", "Transpose"})
# The layers of the nodes that edgekit puts before and after a model. No module has such a path.
START_LAYER, END_LAYER = "(input)", "(output)"


def shape(value: ir.Value) -> Shape:
    assert value.shape is not None
    return value.shape.numpy()


def size(value: ir.Value) -> int:
    return math.prod(shape(value))


def inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def source(node: ir.Node) -> ir.Value:
    return inputs(node)[0]


def result(node: ir.Node) -> ir.Value:
    return node.outputs[0]


def layer(node: ir.Node) -> str:
    """The path of the PyTorch module that the node came from."""
    return node.doc_string or ""


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    if found is None:
        return default
    return found.value.numpy() if found.type == ir.AttributeType.TENSOR else found.value


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute(node, name) for name in node.attributes}


def annotate(node: ir.Node, **values: Any) -> None:
    for name, value in values.items():
        plain = ir.Tensor(value) if isinstance(value, np.ndarray) else value
        node.attributes[name] = ir.convenience.convert_attribute(name, plain)


def made_by(value: ir.Value, *operators: str) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and node.op_type in operators else None


def constant(value: ir.Value) -> Array | None:
    node = made_by(value, "Constant")
    return None if node is None else attribute(node, "value")


def only_user(value: ir.Value) -> ir.Node | None:
    users = value.consumers()
    return users[0] if len(users) == 1 and not value.is_graph_output() else None


def is_clipped(value: ir.Value) -> bool:
    user = only_user(value)
    return user is not None and user.op_type == "Clip"


def channel_axis(node: ir.Node) -> int:
    """The axis of a weighted node's input and output that its weights mix."""
    return len(shape(result(node))) - 1 if node.op_type == "Linear" else 1


def along(vector: Array, axis: int, rank: int) -> Array:
    """`vector` shaped to broadcast along `axis`."""
    return vector.reshape([-1 if index == axis else 1 for index in range(rank)])


def per_input(node: ir.Node, vector: Array) -> Array:
    """A value for each input channel, shaped to broadcast against a weighted node's weight."""
    weight, groups = attribute(node, "weight"), attribute(node, "groups", 1)
    rows = np.repeat(vector.reshape(groups, -1), len(weight) // groups, axis=0)
    return rows.reshape(rows.shape + (1,) * (weight.ndim - 2))


def some_outputs(node: ir.Node, chosen: Array) -> dict[str, Any]:
    """The attributes with which a weighted node makes just the `chosen` channels."""
    names = (name for name in ("weight", "bias", "weight_steps") if name in node.attributes)
    return {name: attribute(node, name)[chosen] for name in names}


def is_depthwise(node: ir.Node) -> bool:
    return attribute(node, "groups", 1) > 1 and attribute(node, "weight").shape[1] == 1


def is_one_to_one(node: ir.Node) -> bool:
    """Whether it is a depthwise convolution with as many outputs as inputs."""
    return is_depthwise(node) and len(attribute(node, "bias")) == attribute(node, "groups")


def multiply_adds(node: ir.Node) -> int:
    if node.op_type == "MatMul":
        return size(result(node)) * shape(source(node))[-1]
    if node.op_type not in WEIGHTED:
        return 0
    weight = attribute(node, "weight")
    if node.op_type == "ConvTranspose":
        return int(size(source(node)) * weight[:, 0].size)
    return int(size(result(node)) * weight[0].size)


def same_axis(node: ir.Node, axis: int, upward: bool) -> int | None:
    """Where `axis` lies on the other side of a node that keeps its elements whole, if it does."""
    before, after = shape(source(node)), shape(result(node))
    if node.op_type == "Transpose":
        order = list(attribute(node, "perm"))
        return int(order[axis]) if upward else order.index(axis)
    if node.op_type == "Reshape":
        here, there = (after, before) if upward else (before, after)
        wanted = (math.prod(here[:axis]), here[axis])
        matches = (i for i in range(len(there)) if (math.prod(there[:i]), there[i]) == wanted)
        return next(matches, None)
    return axis if before[axis] == after[axis] else None
