"""Measuring what each rounding does to the answer, to first order, on real images."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.grids import Grid
from edgekit.graph.interpreter import OPERATORS, by_channel, on_grid, settings_of
from edgekit.graph.nodes import Array, attribute, result, source
from edgekit.info import Task
from edgekit.quantize.gradients import Values, with_gradients
from edgekit.quantize.lanes import stacked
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
    grids: Sequence[dict[Group, Grid]],
    weights: Sequence[dict[ir.Node, RoundedWeights]],
) -> list[Damage]:
    """For each target's grids and weights. One pass over the photos serves them all."""
    roundings = {(v, grid) for own in grids for group, grid in own.items() for v in group.origins}
    changes = {
        (target, node): settings_of(
            node,
            weight=rounded.real - attribute(node, "weight"),
            bias=rounded.bias - attribute(node, "bias"),
        )
        for target, own in enumerate(weights)
        for node, rounded in own.items()
    }

    def in_photo(values: Values, slopes: Values) -> dict[Hashable, Tensor]:
        of_tensors: dict[Hashable, Tensor] = {
            (value, grid): _effect(values[value].clamp(*useful_range(value)), slopes[value], grid)
            for value, grid in roundings
            if value in values
        }
        return of_tensors | {
            (target, n): _dot(OPERATORS[n.op_type](change, values[source(n)]), slopes[result(n)])
            for (target, n), change in changes.items()
            if source(n) in values
        }

    effects = stacked(with_gradients(in_photo, graph, task, feeds, "Weighing"), len(feeds))
    damages = [Damage() for _ in grids]
    for target, node in changes.keys() & effects.keys():
        damages[target].of_weights[node] = float(effects[target, node].square().mean())
    for damage, own in zip(damages, grids, strict=True):
        for group, grid in own.items():
            found = (effects.get((value, grid)) for value in group.origins)
            damage.of_groups[group] = sum(_variance(e) for e in found if e is not None)
    return damages


def _effect(x: Tensor, gradient: Tensor, grid: Grid) -> Tensor:
    """For each channel: the mean error, the summed gradient, and the change in the answer."""
    # The interpreter keeps channels innermost in memory.
    axis = min(range(x.ndim), key=lambda axis: (x.shape[axis] == 1, x.stride(axis)))
    error, slopes = by_channel(on_grid(x, grid).sub_(x), axis), by_channel(gradient, axis)
    return torch.stack([error.mean(0), slopes.sum(0), error.mul_(slopes).sum(0)])


def _variance(effects: Tensor) -> float:
    """Bias correction will cancel each channel's mean error, so that does not count."""
    errors, gradients, changes = effects.unbind(1)
    return float((changes - gradients * errors.mean(0)).nansum(1).square().mean())


def _dot(error: Tensor, gradient: Tensor) -> Tensor:
    return error.mul_(gradient).nansum()
