"""Measuring what each rounding does to the answer, to first order, on real images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.grids import Grid
from edgekit.graph.interpreter import OPERATORS, by_channel, on_grid, settings_of
from edgekit.graph.nodes import Array, attribute, result, source
from edgekit.info import Task
from edgekit.quantize.gradients import Values, with_gradients
from edgekit.quantize.precision import Group
from edgekit.quantize.rounding import RoundedWeights
from edgekit.quantize.statistics import useful_range


@dataclass
class Damage:
    """Variances of the error in the answer. Independent roundings add up."""

    of_groups: dict[Group, float] = field(default_factory=lambda: defaultdict(float))
    of_weights: dict[ir.Node, float] = field(default_factory=lambda: defaultdict(float))


class _Effect(NamedTuple):
    """Of rounding one tensor in one photo."""

    on_answer: Tensor
    # For each channel.
    mean_errors: Tensor
    summed_gradients: Tensor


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

    def in_photo(values: Values, slopes: Values) -> tuple[dict[Any, _Effect], dict[Any, Tensor]]:
        return {
            (value, grid): _effect(values[value].clamp(*useful_range(value)), slopes[value], grid)
            for value, grid in roundings
            if value in values
        }, {
            (target, n): _dot(OPERATORS[n.op_type](change, values[source(n)]), slopes[result(n)])
            for (target, n), change in changes.items()
            if source(n) in values
        }

    of_tensors, of_layers = zip(
        *with_gradients(in_photo, graph, task, feeds, "Weighing"), strict=True
    )
    damages = [Damage() for _ in grids]
    for target, node in of_layers[0]:
        effects = torch.stack([photo[target, node] for photo in of_layers])
        damages[target].of_weights[node] = float(effects.square().mean())
    variances = {key: _variance([photo[key] for photo in of_tensors]) for key in of_tensors[0]}
    for damage, own in zip(damages, grids, strict=True):
        for group, grid in own.items():
            damage.of_groups[group] = sum(variances.get((v, grid), 0) for v in group.origins)
    return damages


def _effect(x: Tensor, gradient: Tensor, grid: Grid) -> _Effect:
    # The interpreter keeps channels innermost in memory.
    axis = min(range(x.ndim), key=lambda axis: (x.shape[axis] == 1, x.stride(axis)))
    error, slopes = by_channel(on_grid(x, grid).sub_(x), axis), by_channel(gradient, axis)
    mean_errors = error.mean(0)
    return _Effect(_dot(error, slopes), mean_errors, slopes.nansum(0))


def _variance(effects: list[_Effect]) -> float:
    """Bias correction will cancel each channel's mean error, so that does not count."""
    on_answer, errors, gradients = map(torch.stack, zip(*effects, strict=True))
    return float((on_answer - (gradients * errors.mean(0)).nansum(1)).square().mean())


def _dot(error: Tensor, gradient: Tensor) -> Tensor:
    return error.mul_(gradient).nansum()
