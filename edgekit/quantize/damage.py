"""Measuring what each rounding does to the answer, to first order, on real images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
import torch

from edgekit.graph.grids import Grid
from edgekit.graph.interpreter import OPERATORS, on_grid, settings_of
from edgekit.graph.nodes import Array, attribute, result, source
from edgekit.info import Task
from edgekit.quantize.gradients import with_gradients
from edgekit.quantize.precision import Group
from edgekit.quantize.rounding import RoundedWeights
from edgekit.quantize.statistics import useful_range


@dataclass
class Damage:
    """Variances of the error in the answer. Independent roundings add up."""

    of_groups: dict[Group, float] = field(default_factory=lambda: defaultdict(float))
    of_weights: dict[ir.Node, float] = field(default_factory=lambda: defaultdict(float))


def measure_damage(
    graph: ir.Graph,
    task: Task,
    feeds: Sequence[list[Array]],
    grids: dict[Group, Grid],
    weights: dict[ir.Node, RoundedWeights],
) -> Damage:
    damage = Damage()
    changes = {
        node: settings_of(
            node,
            weight=rounded.real - attribute(node, "weight"),
            bias=rounded.bias - attribute(node, "bias"),
        )
        for node, rounded in weights.items()
    }
    origins = {value: group for group in grids for value in group.origins}
    mean_errors: dict[ir.Value, torch.Tensor] = {}
    for count, (values, gradients) in enumerate(with_gradients(graph, task, feeds, "Weighing")):
        for value in origins.keys() & values.keys():
            x, grid = values[value].clamp(*useful_range(value)), grids[origins[value]]
            error = on_grid(x, grid).sub_(x)
            # Bias correction will cancel each channel's mean error.
            own = _channel_means(error)
            error -= mean_errors.setdefault(value, torch.zeros_like(own))
            mean_errors[value].lerp_(own, 1 / (count + 1))
            damage.of_groups[origins[value]] += _effect(error, gradients[value]) / len(feeds)
        for node, change in changes.items():
            if source(node) in values:
                error = OPERATORS[node.op_type](change, values[source(node)])
                damage.of_weights[node] += _effect(error, gradients[result(node)]) / len(feeds)
    return damage


def _channel_means(x: torch.Tensor) -> torch.Tensor:
    """The interpreter keeps channels innermost in memory."""
    others = [axis for axis in range(x.ndim) if x.stride(axis) > 1 and x.shape[axis] > 1]
    return x.mean(others, keepdim=True) if others else x.clone()


def _effect(error: torch.Tensor, gradient: torch.Tensor) -> float:
    return float(error.mul_(gradient).nansum()) ** 2
