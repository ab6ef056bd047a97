"""Rewrites that make a graph cheaper for any runtime, and leave its results alone."""

import onnx_ir as ir

from edgekit.graph.passes import affine, branches, channels, patterns
from edgekit.graph.rewriting import rewrite


def optimize(graph: ir.Graph) -> None:
    # Patterns go first: folding would scatter the constants that they are recognised by.
    for rules in (
        patterns.RULES,
        affine.RULES,
        branches.RULES,
        channels.RULES,
        channels.LAST_RULES,
        affine.RULES,
    ):
        rewrite(graph, rules)
