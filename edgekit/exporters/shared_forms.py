"""Rewrites that both runtimes gain from."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.grids import Grid, grid_of, is_int8
from edgekit.graph.nodes import (
    annotate,
    attribute,
    is_depthwise,
    made_by,
    only_user,
    result,
    shape,
    source,
)

GATE_GRID = Grid(1 / 255, -128)
NARROWEST_GROUP = 16


def is_between_integers(node: ir.Node) -> bool:
    return is_int8(source(node).producer()) and all(map(is_int8, result(node).consumers()))


def integer_silu(b: Builder, node: ir.Node) -> ir.Value | None:
    """An 8-bit gate and an integer product, which XNNPACK then fuses into one table."""
    if not is_between_integers(node):
        return None
    x = source(node)
    gate = b.unary("Sigmoid", x, step=GATE_GRID.step, zero=GATE_GRID.zero)
    return b.add("Mul", [x, gate], shape(x), int8=1)


def integer_relu(b: Builder, node: ir.Node) -> None:
    """A ReLU that saturation cannot perform, since its grid is shared with negative values."""
    x = source(node)
    is_relu = attribute(node, "low") == 0 and attribute(node, "high") in (6, math.inf)
    follows_layer = is_int8(made_by(x, "Conv", "Linear", "Add")) and only_user(x) is node
    has_grid = "step" in node.attributes
    if is_relu and follows_layer and has_grid and grid_of(x) == grid_of(result(node)):
        annotate(node, int8=1)


def widen_groups(b: Builder, node: ir.Node) -> None:
    """Merge a convolution's narrow groups. Multiplying by zeros beats leaving lanes idle."""
    weight, groups = attribute(node, "weight"), attribute(node, "groups")
    outputs, inputs = len(weight) // groups, weight.shape[1]
    if groups == 1 or is_depthwise(node) or outputs >= NARROWEST_GROUP:
        return
    merged = next(
        (n for n in range(2, groups) if groups % n == 0 and n * outputs >= NARROWEST_GROUP), groups
    )
    if merged * outputs > 4 * NARROWEST_GROUP:
        return
    owners = np.arange(len(weight)) // outputs % merged
    is_own = owners[:, None] == np.arange(merged * inputs) // inputs
    annotate(
        node,
        groups=groups // merged,
        weight=np.tile(weight, (1, merged, 1, 1)) * is_own[..., None, None],
    )
