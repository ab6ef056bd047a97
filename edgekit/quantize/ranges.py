"""Choosing each group's grid: the range that trades rounding against clipping best."""

import numpy as np
import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.grids import PIXEL_GRID, Grid
from edgekit.graph.nodes import (
    WEIGHTED,
    attribute,
    constant,
    inputs,
    layer,
    made_by,
    result,
    source,
)
from edgekit.quantize.precision import Assignment, Group
from edgekit.quantize.statistics import Histogram

# Clipping errs the same way across a whole patch, and other photos reach further than these.
CLIPPING_PENALTY = 8.0
SHARES_TRIED = np.geomspace(1.1, 0.02, 48)
# XNNPACK refuses a layer whose products are 256 or more steps of its result.
LARGEST_PRODUCT_IN_STEPS = 100
# TFLite's integer kernels for these have one grid built in.
FIXED_GRIDS = {
    "Sigmoid": Grid(1 / 256, -128),
    "Softmax": Grid(1 / 256, -128),
    "Tanh": Grid(1 / 128, 0),
}


def choose_grids(
    assignment: Assignment, histograms: dict[ir.Value, Histogram]
) -> dict[Group, Grid]:
    grids = {group: _grid(group, histograms) for group in assignment.groups}
    for node in (node for node in assignment.workers if node.op_type in WEIGHTED):
        before, after = (assignment.group_of[value] for value in (source(node), result(node)))
        product = grids[before].step * float(np.abs(attribute(node, "weight")).max()) / 64
        finest = float(np.float32(product / LARGEST_PRODUCT_IN_STEPS))
        grids[after] = Grid(max(grids[after].step, finest), grids[after].zero)
    return grids


def _grid(group: Group, histograms: dict[ir.Value, Histogram]) -> Grid:
    arrays = [array for value in group.origins if (array := constant(value)) is not None]
    computed = [value for value in group.origins if constant(value) is None]
    needed = (min([0, *(a.min() for a in arrays)]), max([0, *(a.max() for a in arrays)]))
    if (
        computed
        and all(made_by(v, "Pixels") for v in computed)
        and needed[0] == 0
        and needed[1] <= 255
    ):
        return PIXEL_GRID
    for value in computed:
        if (maker := made_by(value, *FIXED_GRIDS)) in group.workers and maker:
            return FIXED_GRIDS[maker.op_type]
    found = [histograms[value] for value in computed]
    if not all(np.isfinite([h.low, h.high]).all() for h in found):
        where = ", ".join(layer(node) for node in group.workers)
        raise InputError(f"The model computes NaN or infinity near {where}. INT8 cannot hold that.")
    low, high = _best_range(found) if found else needed
    low, high = min(low, needed[0]), max(high, needed[1])
    if any(node.op_type == "MatMul" and inputs(node)[1] in group.values for node in group.workers):
        # The runtimes treat a product's right side as weights, which have no zero point.
        return Grid(Grid.covering(0, 2 * max(-low, high)).step, 0)
    return Grid.covering(low, high)


def _best_range(histograms: list[Histogram]) -> tuple[float, float]:
    values, weights = map(np.concatenate, zip(*(h.occupied() for h in histograms), strict=True))
    lows = min(0, *(h.low for h in histograms)) * SHARES_TRIED
    highs = max(0, *(h.high for h in histograms)) * SHARES_TRIED
    floor, ceiling = min(h.bounds[0] for h in histograms), max(h.bounds[1] for h in histograms)
    lows, highs = np.maximum(lows, min(floor, 0)), np.minimum(highs, max(ceiling, 0))
    below = np.maximum(lows[:, None] - values, 0) ** 2 @ weights
    above = np.maximum(values - highs[:, None], 0) ** 2 @ weights
    # Zero lies on every grid, so a ReLU's zeros cost nothing.
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * weights[np.abs(values) > 1e-30].sum()
    errors = rounding + CLIPPING_PENALTY * (below[:, None] + above)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[row]), float(highs[column])
