"""Making channel shuffles, splits and concatenations cheap by moving them into weights."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder, slice_ranges
from edgekit.graph.nodes import (
    UNARY,
    Array,
    attribute,
    inputs,
    is_depthwise,
    made_by,
    only_user,
    result,
    shape,
    some_outputs,
    source,
)
from edgekit.graph.rewriting import Rules, builder_at, replace


def _selection(node: ir.Node | None) -> Array | None:
    """The channels that a node picks from an image, if that is all it does."""
    if node is None or node.op_type not in ("Take", "Slice") or len(shape(result(node))) != 4:
        return None
    before, after = shape(source(node)), shape(result(node))
    if node.op_type == "Take":
        return attribute(node, "indices") if attribute(node, "axis") == 1 else None
    return (
        np.array(slice_ranges(node)[1])
        if (before[0], *before[2:]) == (after[0], *after[2:])
        else None
    )


def _shuffle_as_take(b: Builder, node: ir.Node) -> ir.Value | None:
    swap = made_by(source(node), "Transpose")
    split = swap and made_by(source(swap), "Reshape")
    if not swap or not split:
        return None
    sizes, parts, perm = shape(source(split)), shape(result(split)), list(attribute(swap, "perm"))
    if len(sizes) != 4 or shape(result(node)) != sizes or parts[0] != sizes[0]:
        return None
    if perm != [0, 2, 1, *range(3, len(perm))] or math.prod(parts[1:3]) != sizes[1]:
        return None
    return b.take(source(split), 1, np.arange(sizes[1]).reshape(parts[1:3]).T.ravel())


def _merge_selections(b: Builder, node: ir.Node) -> ir.Value | None:
    earlier = source(node).producer()
    chosen, available = _selection(node), _selection(earlier)
    if earlier is None or chosen is None or available is None:
        return None
    return b.take(source(earlier), 1, available[chosen])


def _select_from_parts(b: Builder, node: ir.Node) -> ir.Value | None:
    """Pick from each part of a concatenation, so that nothing unneeded is copied."""
    chosen, concat = _selection(node), made_by(source(node), "Concat")
    if chosen is None or concat is None or attribute(concat, "axis") != 1:
        return None
    needed = np.unique(chosen)
    if len(needed) == shape(source(node))[1]:
        return None
    picked, start = [], 0
    for part in inputs(concat):
        own = needed[(needed >= start) & (needed < start + shape(part)[1])] - start
        picked += [b.take(part, 1, own)] if len(own) else []
        start += shape(part)[1]
    return b.take(b.concat(picked, 1), 1, np.searchsorted(needed, chosen))


def _order_after_concat(b: Builder, node: ir.Node) -> ir.Value | None:
    """Postpone the parts' shuffles and flatten nested parts, until a convolution absorbs them."""
    if attribute(node, "axis") != 1 or len(shape(result(node))) != 4:
        return None
    parts: list[ir.Value] = []
    order: list[int] = []
    for part in inputs(node):
        chosen = np.arange(shape(part)[1])
        if (take := made_by(part, "Take")) and _is_shuffle(take):
            part, chosen = source(take), attribute(take, "indices")
        order += list(chosen + len(order))
        inner = made_by(part, "Concat")
        parts += (
            inputs(inner) if inner and attribute(inner, "axis") == 1 and only_user(part) else [part]
        )
    return None if parts == inputs(node) else b.take(b.concat(parts, 1), 1, order)


def _is_shuffle(node: ir.Node) -> bool:
    chosen = _selection(node)
    return chosen is not None and sorted(chosen) == list(range(shape(source(node))[1]))


def _into_producer(b: Builder, node: ir.Node) -> ir.Value | None:
    """Let a convolution make just the channels that each of its readers picks, in their order."""
    value, activation = source(node), made_by(source(node), *UNARY)
    if activation and only_user(source(activation)):
        value = source(activation)
    conv = made_by(value, "Conv")
    readers = source(node).consumers()
    picks = [chosen for reader in readers if (chosen := _selection(reader)) is not None]
    if conv is None or attribute(conv, "groups") > 1 or len(picks) < len(readers):
        return None
    # Many narrow convolutions would each read the whole input, which costs more than the copies.
    if sum(map(len, picks)) > shape(value)[1] or len(picks) > 2:
        return None

    def narrowed(at: Builder, reader: ir.Node, chosen: Array) -> ir.Value:
        at.layer = conv.doc_string or ""
        y = at.like(conv, [source(conv)], shape(result(reader)), **some_outputs(conv, chosen))
        return at.like(activation, [y], shape(y)) if activation else y

    for reader, chosen in zip(readers, picks, strict=True):
        if reader is not node:
            replace(reader, narrowed(builder_at(reader), reader, chosen))
    return narrowed(b, node, picks[readers.index(node)])


def _into_consumer(b: Builder, node: ir.Node) -> ir.Value | None:
    take = made_by(source(node), "Take")
    chosen = _selection(take)
    if take is None or chosen is None:
        return None
    weight, x = attribute(node, "weight"), source(take)
    if attribute(node, "groups") == 1:
        first = chosen.min()
        spread = np.zeros((len(weight), chosen.max() + 1 - first, *weight.shape[2:]), np.float32)
        np.add.at(spread.swapaxes(0, 1), chosen - first, weight.swapaxes(0, 1))
        return b.like(node, [b.take(x, 1, range(first, chosen.max() + 1))], weight=spread)
    if is_depthwise(node) and len(weight) == len(chosen) and _is_shuffle(take):
        y = b.like(node, [x], **some_outputs(node, np.argsort(chosen)))
        return b.take(y, 1, chosen)
    return None


def _past_channelwise(b: Builder, node: ir.Node) -> ir.Value | None:
    take = made_by(source(node), "Take")
    if take is None or not _is_shuffle(take) or 1 in attribute(node, "axes", ()):
        return None
    return b.take(b.like(node, [source(take)]), 1, attribute(take, "indices"))


def _take_as_product(b: Builder, node: ir.Node) -> ir.Value | None:
    """What no weight absorbed: a product with a 0/1 matrix beats picking channels one by one."""
    chosen = _selection(node)
    if chosen is None:
        return None
    return b.conv(source(node), np.eye(shape(source(node))[1])[chosen][..., None, None])


_SELECTING = [_merge_selections, _select_from_parts, _into_producer]
RULES: Rules = {
    "Reshape": [_shuffle_as_take],
    "Take": _SELECTING,
    "Slice": _SELECTING,
    "Concat": [_order_after_concat],
    "Conv": [_into_consumer],
    **{name: [_past_channelwise] for name in UNARY | {"MaxPool", "AveragePool", "Mean"}},
}
LAST_RULES: Rules = {"Take": [_take_as_product]}
