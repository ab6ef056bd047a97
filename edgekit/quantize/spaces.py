"""Sets of tensors whose channels can be rescaled together, by changing only weights."""

import math
from dataclasses import dataclass, field

import onnx_ir as ir

from edgekit.graph.nodes import (
    VIEWS,
    WEIGHTED,
    attribute,
    channel_axis,
    constant,
    inputs,
    result,
    same_axis,
    shape,
    size,
    source,
)

# Scaling a channel of the input by a positive number scales that channel of the result alike.
HOMOGENEOUS = frozenset({"Mean", "Sum", "Amax", "Amin", "Slice", "Pad", "LeakyRelu", "PRelu"})
SPATIAL = frozenset({"MaxPool", "AveragePool", "Resize"})


@dataclass
class Space:
    # Each tensor, and its channel axis.
    axes: dict[ir.Value, int] = field(default_factory=dict)
    # Weighted and Affine nodes, which can take a scale on their result or on their input.
    producers: list[ir.Node] = field(default_factory=list)
    consumers: list[ir.Node] = field(default_factory=list)


def find_spaces(graph: ir.Graph) -> list[Space]:
    spaces: list[Space] = []
    taken: set[ir.Value] = set()
    for node in graph:
        for value in (source(node), result(node)) if node.op_type in WEIGHTED else ():
            space = None if value in taken else _flood(value, channel_axis(node))
            if space and taken.isdisjoint(space.axes):
                spaces.append(space)
                taken.update(space.axes)
    return spaces


def _flood(start: ir.Value, start_axis: int) -> Space | None:
    space, pending = Space(), [(start, start_axis)]
    while pending:
        value, axis = pending.pop()
        if value in space.axes:
            if space.axes[value] != axis:
                return None
            continue
        space.axes[value] = axis
        maker = value.producer()
        assert maker is not None
        for node in (maker, *value.consumers()):
            if node.op_type == "Affine" or (
                node.op_type in WEIGHTED and channel_axis(node) == axis
            ):
                (space.producers if node is maker else space.consumers).append(node)
            elif (linked := _linked(node, value, axis)) is None:
                return None
            else:
                pending += linked
    return space


def _linked(node: ir.Node, value: ir.Value, axis: int) -> list[tuple[ir.Value, int]] | None:
    """The tensors around `node` that must be scaled along with `value`; None if it cannot be."""
    operator, upward = node.op_type, value is result(node)
    is_relu = operator == "Clip" and (attribute(node, "low"), attribute(node, "high")) == (
        0,
        math.inf,
    )
    if is_relu or operator in VIEWS | HOMOGENEOUS or (operator in SPATIAL and axis == 1):
        moved = same_axis(node, axis, upward)
        return None if moved is None else [(source(node) if upward else result(node), moved)]
    if operator == "Mul" and inputs(node)[0] is not inputs(node)[1]:
        members = [max(inputs(node), key=size), result(node)]
    elif operator in ("Add", "Sub", "Concat"):
        members = [*inputs(node), result(node)]
    else:
        return None
    whole = all(shape(v)[axis] == shape(value)[axis] and constant(v) is None for v in members)
    return [(member, axis) for member in members] if whole and value in members else None
