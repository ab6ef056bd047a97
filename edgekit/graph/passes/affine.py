"""Folding constant scales and shifts, such as a norm's, into the weights next to them."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import (
    VIEWS,
    WEIGHTED,
    Array,
    along,
    annotate,
    attribute,
    channel_axis,
    made_by,
    only_user,
    per_input,
    result,
    same_axis,
    shape,
    size,
    source,
)
from edgekit.graph.rewriting import Rules, builder_at, replace

# Operators that commute with a scale and shift along any axis that they leave alone.
AVERAGING = frozenset({"AveragePool", "Mean", "Resize", "Slice"})


def varying_axes(node: ir.Node) -> list[int]:
    sizes = np.broadcast_shapes(attribute(node, "scale").shape, attribute(node, "shift").shape)
    return [axis for axis, length in enumerate(sizes) if length > 1]


def _vectors(node: ir.Node, length: int) -> tuple[Array, Array]:
    scale, shift = (attribute(node, name).ravel().astype(np.float64) for name in ("scale", "shift"))
    return np.broadcast_to(scale, length), np.broadcast_to(shift, length)


def _follow(node: ir.Node, axis: int | None, upward: bool) -> tuple[bool, int | None]:
    """Whether an affine along `axis` (None for a scalar one) can cross `node`, and its new axis."""
    if node.op_type not in VIEWS | AVERAGING:
        return False, None
    if axis is None:
        return True, None
    if node.op_type in ("AveragePool", "Resize") and axis > 1:
        return False, None
    moved = same_axis(node, axis, upward)
    return moved is not None, moved


def _merge(b: Builder, node: ir.Node) -> ir.Value | None:
    earlier = made_by(source(node), "Affine")
    if earlier is None or only_user(source(node)) is None:
        return None
    scale = attribute(node, "scale").astype(np.float64)
    shift = attribute(earlier, "shift") * scale + attribute(node, "shift")
    return b.affine(source(earlier), attribute(earlier, "scale") * scale, shift)


def _into_producer(b: Builder, node: ir.Node) -> ir.Value | None:
    axes, value = varying_axes(node), source(node)
    axis = axes[0] if axes else None
    crossed: list[ir.Node] = []
    while len(axes) <= 1 and only_user(value) and (maker := value.producer()):
        if maker.op_type in WEIGHTED and axis in (None, channel_axis(maker)):
            weight = attribute(maker, "weight")
            scale, shift = _vectors(node, len(weight))
            annotate(
                maker,
                weight=weight * along(scale.astype(np.float32), 0, weight.ndim),
                bias=(attribute(maker, "bias") * scale + shift).astype(np.float32),
            )
            _rename([maker, *crossed])
            source(node).name, result(node).name = result(node).name, source(node).name
            return source(node)
        passes, axis = _follow(maker, axis, upward=True)
        if not passes:
            break
        crossed.append(maker)
        value = source(maker)
    return None


def _into_consumer(b: Builder, node: ir.Node) -> ir.Value | None:
    """Failing that, move it behind any operator that shrinks the tensor."""
    axes, value = varying_axes(node), result(node)
    if len(axes) > 1:
        return None
    axis = axes[0] if axes else None
    crossed: list[ir.Node] = []
    smallest: tuple[int, int | None] = (0, None)
    while True:
        users = value.consumers()
        if all(_absorbs(user, node, axis) for user in users):
            for user in users:
                _absorb(user, node)
            _rename(crossed)
            return source(node)
        passes, axis = _follow(users[0], axis, upward=False)
        if len(users) > 1 or not passes:
            break
        crossed.append(users[0])
        if size(result(users[0])) < size(value):
            smallest = len(crossed), axis
        value = result(users[0])
    count, axis = smallest
    if count == 0:
        return None
    last = crossed[count - 1]
    later, rank = builder_at(last), len(shape(result(last)))
    constants = (along(attribute(node, name), axis or 0, rank) for name in ("scale", "shift"))
    replace(last, later.affine(later.like(last, [source(last)]), *constants))
    _rename(crossed[: count - 1])
    return source(node)


def _absorbs(user: ir.Node, affine: ir.Node, axis: int | None) -> bool:
    if user.op_type not in WEIGHTED or axis not in (None, channel_axis(user)):
        return False
    # Zero padding comes after the shift, so a border would see another bias.
    has_border = user.op_type == "ConvTranspose" or any(attribute(user, "pads", ()))
    return not (has_border and attribute(affine, "shift").any())


def _absorb(user: ir.Node, affine: ir.Node) -> None:
    weight = attribute(user, "weight")
    scale, shift = _vectors(affine, shape(source(user))[channel_axis(user)])
    added = (weight * per_input(user, shift)).reshape(len(weight), -1).sum(1)
    annotate(
        user,
        weight=weight * per_input(user, scale.astype(np.float32)),
        bias=(attribute(user, "bias") + added).astype(np.float32),
    )


def _input_scale_into_conv(b: Builder, node: ir.Node) -> ir.Value | None:
    """A padded first convolution cannot take the image's mean, but it can take its scale."""
    scale, users = attribute(node, "scale"), result(node).consumers()
    if not made_by(source(node), "Pixels") or (scale == 1).all() or not scale.all():
        return None
    if varying_axes(node) not in ([], [1]) or any(user.op_type != "Conv" for user in users):
        return None
    for user in users:
        scales = per_input(user, _vectors(node, shape(result(node))[1])[0].astype(np.float32))
        annotate(user, weight=attribute(user, "weight") * scales)
    _rename([node])
    return b.affine(source(node), 1, attribute(node, "shift") / scale)


def _rename(nodes: list[ir.Node]) -> None:
    """Their results have changed, so they must not pass for the values that they were."""
    for node in nodes:
        result(node).name = f"{result(node).name}f"


RULES: Rules = {"Affine": [_merge, _into_producer, _into_consumer, _input_scale_into_conv]}
