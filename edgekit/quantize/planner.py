"""Calibrating once, and making quantized graphs for any target from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.grids import PIXEL_GRID, Grid, grid_of
from edgekit.graph.nodes import (
    WEIGHTED,
    Array,
    annotate,
    attribute,
    constant,
    is_one_to_one,
    layer,
    result,
    source,
)
from edgekit.graph.rewriting import prune
from edgekit.info import Task
from edgekit.progress import track
from edgekit.quantize.balancing import balance
from edgekit.quantize.bias_correction import ChannelMeans, channel_means, correct_biases
from edgekit.quantize.concessions import Concession, rank_concessions
from edgekit.quantize.damage import Damage, measure_damage
from edgekit.quantize.precision import PRODUCTS, Assignment, Group, assign
from edgekit.quantize.preparation import prepare
from edgekit.quantize.ranges import choose_grids
from edgekit.quantize.rounding import RoundedWeights, round_weights
from edgekit.quantize.splitting import split_channels
from edgekit.quantize.statistics import Statistics, gather
from edgekit.quantize.targets import Target

DAMAGE_IMAGES = 48
CORRECTION_IMAGES = 32
DEPTHWISE_LIMIT = 127

Precision = Literal["INT8", "dynamic", "float"]


@dataclass(frozen=True)
class Planner:
    """All that is needed to write one target's graph with any number of concessions."""

    graph: ir.Graph
    feeds: Sequence[list[Array]]
    expected: ChannelMeans
    target: Target
    assignment: Assignment
    grids: dict[Group, Grid]
    weights: dict[ir.Node, RoundedWeights]
    damage: Damage
    concessions: list[Concession]

    def conceded(self, count: int) -> dict[ir.Node, Precision]:
        """The workers that the first `count` concessions take out of INT8."""
        ports = {port for concession in self.concessions[:count] for port in concession.ports}
        return {node: "float" if (node, True) in ports else "dynamic" for node, _ in ports}

    @property
    def most_concessions(self) -> int:
        """The most that leave integer weights in a convolution or matrix product."""
        kinds = [{p.node.op_type for p in c.ports if p.is_input} for c in self.concessions]
        return max((count for count, found in enumerate(kinds) if found & PRODUCTS), default=0)

    def damage_left(self, count: int) -> float:
        return sum(concession.damage_removed for concession in self.concessions[count:])

    def plan(self, count: int) -> ir.Graph:
        """The quantized graph, with the first `count` concessions made."""
        graph, conceded = self.graph.clone(), self.conceded(count)
        twins, floats = dict(zip(self.graph, graph, strict=True)), set(conceded)
        for node in self.assignment.workers:
            if node not in conceded:
                annotate(twins[node], int8=1)
            if (rounded := self.weights.get(node)) and conceded.get(node) != "float":
                annotate(
                    twins[node],
                    weight=rounded.integers,
                    weight_steps=rounded.steps,
                    bias=rounded.bias,
                )
        for group, grid in self.grids.items():
            if not group.workers <= floats:
                _put_on_grid(group, grid, twins, floats)
        for node in graph:
            if (
                node.op_type == "Pixels"
                and self.target.reads_pixels
                and grid_of(result(node)) == PIXEL_GRID
            ):
                annotate(node, int8=1)
        prune(graph)
        correct_biases(graph, self.feeds[:CORRECTION_IMAGES], self.expected)
        return graph


def _put_on_grid(
    group: Group, grid: Grid, twins: dict[ir.Node, ir.Node], floats: set[ir.Node]
) -> None:
    for value in group.values:
        maker = value.producer()
        assert maker is not None
        node = twins[maker]
        annotate(node, step=grid.step, zero=grid.zero)
        if maker in group.movers and maker.op_type != "Clip":
            annotate(node, int8=1)
        elif maker in group.movers and source(maker).producer() not in floats:
            saturation_clips = grid.low == 0 and grid.high <= attribute(node, "high") * (1 + 1e-6)
            if saturation_clips:
                result(node).replace_all_uses_with(source(node))


def calibrate(
    original: ir.Graph,
    task: Task,
    feeds: Sequence[list[Array]],
    targets: Sequence[Target],
    max_drop: float,
) -> list[Planner]:
    graph = original.clone()
    prepare(graph, integer_only=any(target.integer_only for target in targets))
    for target in targets:
        _refuse_unfit(graph, target)
    balance(graph, feeds)
    split_channels(graph, task, feeds[:DAMAGE_IMAGES], max_drop)
    assignments = [assign(graph, target) for target in targets]
    expected = channel_means(graph, feeds[:CORRECTION_IMAGES])
    origins = {v for a in assignments for g in a.groups for v in g.origins if constant(v) is None}
    statistics = gather(graph, task, feeds, origins)
    grids = [choose_grids(assignment, statistics.histograms) for assignment in assignments]
    weights = list(map(partial(_round_layers, statistics), targets, assignments, grids))
    damages = measure_damage(graph, task, feeds[:DAMAGE_IMAGES], grids, weights)
    concessions = map(rank_concessions, assignments, damages, targets)
    own = zip(targets, assignments, grids, weights, damages, concessions, strict=True)
    return [Planner(graph, feeds, expected, *fields) for fields in own]


def _round_layers(
    statistics: Statistics, target: Target, assignment: Assignment, grids: dict[Group, Grid]
) -> dict[ir.Node, RoundedWeights]:
    weights = {}
    for node in track([n for n in assignment.workers if n.op_type in WEIGHTED], "Rounding"):
        before, after = (grids[assignment.group_of[v]] for v in (source(node), result(node)))
        limit = DEPTHWISE_LIMIT if is_one_to_one(node) else target.weight_limit
        weights[node] = round_weights(node, statistics.moments.get(node), limit, before, after)
    return weights


def _refuse_unfit(graph: ir.Graph, target: Target) -> None:
    if not any(node.op_type in PRODUCTS for node in graph):
        raise InputError(
            "The model has no convolution or matrix product to quantize. Leave out --int8."
        )
    if not target.integer_only:
        return
    assignment = assign(graph, target)
    covered = {*assignment.workers, *(node for group in assignment.groups for node in group.movers)}
    ends = ("Pixels", "Constant", "Output")
    left = [node for node in graph if node not in covered and node.op_type not in ends]
    if left:
        listed = ", ".join(
            dict.fromkeys(f"{node.op_type} in {layer(node) or 'forward'}" for node in left)
        )
        raise InputError(f"TFLite has no integer form of {listed}. Leave out --integer-only.")
