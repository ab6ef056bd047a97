"""Sets of tensors that have the same channels, from the layers that make them to those that mix."""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from edgekit.graph.nodes import WEIGHTED, channel_axis, constant, result, same_axis, shape, source

SPATIAL = frozenset({"MaxPool", "AveragePool", "Resize"})

# A tensor and its channel axis.
Member = tuple[ir.Value, int]


@dataclass
class Space:
    axes: dict[ir.Value, int] = field(default_factory=dict)
    # The nodes at its edge, whose result or input is in it.
    producers: list[ir.Node] = field(default_factory=list)
    consumers: list[ir.Node] = field(default_factory=list)


@dataclass(frozen=True)
class SpaceKind:
    # Whether a space with this channel axis ends at the node.
    ends_at: Callable[[ir.Node, int], bool]
    # Otherwise, the members that the node joins to this one; None if the space cannot cross it.
    linked: Callable[[ir.Node, ir.Value, int], list[Member] | None]

    def find_all(self, graph: ir.Graph) -> list[Space]:
        spaces: list[Space] = []
        taken: set[ir.Value] = set()
        for node in graph:
            for value in (source(node), result(node)) if node.op_type in WEIGHTED else ():
                space = None if value in taken else self.around(value, channel_axis(node))
                if space and taken.isdisjoint(space.axes):
                    spaces.append(space)
                    taken.update(space.axes)
        return spaces

    def around(self, start: ir.Value, start_axis: int) -> Space | None:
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
                if self.ends_at(node, axis):
                    (space.producers if node is maker else space.consumers).append(node)
                elif (linked := self.linked(node, value, axis)) is None:
                    return None
                else:
                    pending += linked
        return space


def across(node: ir.Node, value: ir.Value, axis: int) -> list[Member] | None:
    """The other side of a node with one input, if the channels stay whole there."""
    upward = value is result(node)
    moved = None if node.op_type in SPATIAL and axis != 1 else same_axis(node, axis, upward)
    return None if moved is None else [(source(node) if upward else result(node), moved)]


def alongside(values: list[ir.Value], value: ir.Value, axis: int) -> list[Member] | None:
    """`values`, if each is computed and has all the channels of `value`, which is among them."""
    whole = all(shape(v)[axis] == shape(value)[axis] and constant(v) is None for v in values)
    return [(member, axis) for member in values] if whole and value in values else None
