"""Applying rules to a graph until none matches."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import annotate, attribute, inputs, layer, result, shape

# Returns the value that replaces the node's result, or None, having added nothing that is used.
Rule = Callable[[Builder, ir.Node], ir.Value | None]
Rules = Mapping[str, Sequence[Rule]]


def rewrite(graph: ir.Graph, rules: Rules) -> None:
    changed = True
    while changed:
        changed = False
        for node in list(graph):
            for rule in rules.get(node.op_type, ()):
                if node.graph is None:
                    break
                replacement = rule(builder_at(node), node)
                if replacement is not None:
                    replace(node, replacement)
                    changed = True
        prune(graph)


def builder_at(node: ir.Node) -> Builder:
    assert node.graph is not None
    return Builder(node.graph, layer(node), before=node)


def replace(node: ir.Node, replacement: ir.Value) -> None:
    old, maker = result(node), replacement.producer()
    assert shape(old) == shape(replacement), (node.op_type, shape(old), shape(replacement))
    if maker is not None and not replacement.uses():
        # A name stands for a value, so that it can be found again after any rewrite.
        old.name, replacement.name = replacement.name, old.name
        if "step" in node.attributes:
            annotate(maker, step=attribute(node, "step"), zero=attribute(node, "zero"))
    old.replace_all_uses_with(replacement)
    _remove_if_unused(node)


def _remove_if_unused(start: ir.Node) -> None:
    pending = [start]
    while pending:
        node = pending.pop()
        if node.graph is not None and not result(node).uses() and node.op_type != "Output":
            pending += [maker for value in inputs(node) if (maker := value.producer())]
            node.graph.remove(node, safe=True)


def prune(graph: ir.Graph) -> None:
    for node in reversed(list(graph)):
        _remove_if_unused(node)
