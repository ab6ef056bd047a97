"""Which nodes can compute in INT8, and which tensors must then share a grid."""

from dataclasses import dataclass, field

import onnx_ir as ir

from edgekit.graph.nodes import (
    UNARY,
    WEIGHTED,
    attribute,
    constant,
    inputs,
    is_depthwise,
    only_user,
    result,
    shape,
    size,
    source,
)
from edgekit.quantize.targets import MOVING, Target

PRODUCTS = WEIGHTED | {"MatMul"}


@dataclass(eq=False)
class Group:
    """Tensors on one grid, because moving operators join them."""

    values: list[ir.Value] = field(default_factory=list)
    # The moving operators among them.
    movers: list[ir.Node] = field(default_factory=list)
    # The computing nodes that write or read them; while one is INT8, the group is rounded.
    workers: set[ir.Node] = field(default_factory=set)

    @property
    def origins(self) -> list[ir.Value]:
        """Where the rounding happens. A ReLU rounds in place of the node before it."""
        clipped = {source(node) for node in self.movers if node.op_type == "Clip"}
        moved = {result(node) for node in self.movers if node.op_type != "Clip"}
        return [value for value in self.values if value not in clipped | moved]


@dataclass(frozen=True)
class Assignment:
    """The most that can be INT8. The accuracy search takes workers away from it."""

    workers: list[ir.Node]
    groups: list[Group]
    group_of: dict[ir.Value, Group]


def assign(graph: ir.Graph, target: Target) -> Assignment:
    # What follows the last product stays float: there, unlike quantities may share a tensor.
    body: set[ir.Node] = set()
    for node in reversed(graph):
        if node.op_type in PRODUCTS or any(user in body for user in result(node).consumers()):
            body.add(node)
    if target.integer_only:
        body = set(graph)
    workers, movers = [], []
    integers: set[ir.Value] = set()
    for node in (node for node in graph if node in body):
        if _moves(node, integers, target):
            movers.append(node)
        elif _works(node, integers, target):
            workers.append(node)
            integers.add(result(node))
            continue
        # An activation between integers is a table look-up, so its result counts as one too.
        passes_on = node in movers[-1:] or node.op_type in UNARY
        if node.op_type == "Pixels" or (passes_on and integers.intersection(inputs(node))):
            integers.add(result(node))
    group_of = _join(graph, movers)
    for node in workers:
        for value in (*inputs(node), result(node)):
            group_of[value].workers.add(node)
    groups = [group for group in dict.fromkeys(group_of.values()) if group.workers]
    return Assignment(workers, groups, group_of)


def _moves(node: ir.Node, integers: set[ir.Value], target: Target) -> bool:
    if node.op_type == "Clip":
        maker = source(node).producer()
        fusable = maker is not None and maker.op_type in WEIGHTED | {"Add"}
        is_private = source(node) in integers and only_user(source(node)) is not None
        return fusable and is_private and attribute(node, "low") == 0
    if target.integer_only:
        return node.op_type in MOVING | {"AveragePool", "Amax", "Amin"}
    # Float data is rounded as late as it can be, since a slice of it may need a finer grid.
    return node.op_type in MOVING and bool(integers.intersection(inputs(node)))


def _works(node: ir.Node, integers: set[ir.Value], target: Target) -> bool:
    if node.op_type in PRODUCTS:
        return not is_depthwise(node) or attribute(node, "weight")[0].size <= target.depthwise_taps
    if node.op_type not in target.arithmetic:
        return False
    if target.integer_only:
        return True
    if node.op_type == "Mean" and shape(result(node)) != (*shape(source(node))[:2], 1, 1):
        return False
    if node.op_type == "Mul" and inputs(node)[0] is inputs(node)[1]:
        return False
    largest = max(map(size, inputs(node)))
    is_data = all(constant(value) is None for value in inputs(node))
    return is_data and any(v in integers and size(v) == largest for v in inputs(node))


def _join(graph: ir.Graph, movers: list[ir.Node]) -> dict[ir.Value, Group]:
    group_of = {result(node): Group([result(node)]) for node in graph}
    for node in movers:
        kept = group_of[source(node)]
        for value in (*inputs(node), result(node)):
            if (other := group_of[value]) is not kept:
                kept.values += other.values
                kept.movers += other.movers
                group_of.update(dict.fromkeys(other.values, kept))
        kept.movers.append(node)
    return group_of
