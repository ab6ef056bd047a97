"""Rebuilding a space of separable channels as branches, each with some of those channels."""

from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import (
    UNARY,
    VIEWS,
    WEIGHTED,
    Array,
    along,
    attribute,
    channel_axis,
    inputs,
    is_one_to_one,
    result,
    shape,
    some_outputs,
    source,
)
from edgekit.graph.rewriting import builder_at, replace
from edgekit.quantize.spaces import SPATIAL, Member, Space, SpaceKind, across, alongside


def _mixes(node: ir.Node, axis: int) -> bool:
    is_dense = node.op_type in WEIGHTED and attribute(node, "groups", 1) == 1
    return is_dense and channel_axis(node) == axis


def _linked(node: ir.Node, value: ir.Value, axis: int) -> list[Member] | None:
    if node.op_type in ("Add", "Sub", "Mul"):
        return alongside([*inputs(node), result(node)], value, axis)
    is_channelwise = node.op_type in UNARY | VIEWS | SPATIAL | {"Affine", "Mean", "Pad", "Slice"}
    return (
        across(node, value, axis) if is_channelwise or (is_one_to_one(node) and axis == 1) else None
    )


SEPARABLE = SpaceKind(_mixes, _linked)


def branch(graph: ir.Graph, space: Space, parts: list[Array]) -> None:
    """Each part lists a branch's channels. One that it repeats is computed again, but not read."""
    branches: dict[ir.Value, list[ir.Value]] = {}
    totals = {}
    for node in list(graph):
        b, value = builder_at(node), result(node)
        pieces = (
            list(zip(branches[source(node)], parts, strict=True)) if node in space.consumers else []
        )
        if node in space.producers:
            branches[value] = [_mixed(b, node, pieces, part) for part in parts]
        elif pieces:
            totals[node] = _mixed(b, node, pieces, np.arange(len(attribute(node, "bias"))))
        elif value in space.axes:
            branches[value] = [
                _narrowed(b, node, [branches[v][n] for v in inputs(node)], space.axes[value], part)
                for n, part in enumerate(parts)
            ]
    for node, total in totals.items():
        replace(node, total)


def _resized(node: ir.Node, axis: int, count: int) -> list[int]:
    return [count if index == axis else n for index, n in enumerate(shape(result(node)))]


def _mixed(
    b: Builder, node: ir.Node, pieces: list[tuple[ir.Value, Array]], outputs: Array
) -> ir.Value:
    """Some outputs of a dense layer, from the pieces of its input if that is split."""
    rows = some_outputs(node, outputs)
    sizes = _resized(node, channel_axis(node), len(outputs))
    terms: list[ir.Value] = []
    for x, part in pieces or [(source(node), np.arange(rows["weight"].shape[1]))]:
        is_first = np.isin(np.arange(len(part)), np.unique(part, return_index=True)[1])
        weight = rows["weight"].take(part, 1) * along(is_first, 1, rows["weight"].ndim)
        bias = rows["bias"] * np.float32(not terms)
        terms.append(b.like(node, [x], sizes, **rows | {"weight": weight, "bias": bias}))
    return reduce(partial(b.broadcast, "Add"), terms)


def _narrowed(
    b: Builder, node: ir.Node, operands: list[ir.Value], axis: int, part: Array
) -> ir.Value:
    changes: dict[str, Array | int] = {}
    if node.op_type == "Conv":
        changes = some_outputs(node, part) | {"groups": len(part)}
    if node.op_type == "Affine":
        constants = {name: attribute(node, name) for name in ("scale", "shift")}
        changes = {name: c.take(part, axis) for name, c in constants.items() if c.shape[axis] > 1}
    return b.like(node, operands, _resized(node, axis, len(part)), **changes)
