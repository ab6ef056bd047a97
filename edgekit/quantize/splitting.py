"""Running a layer's loud and quiet channels as separate branches, so that each has its own grid.

Balancing cannot cross an activation such as SiLU, because that is not the same at every scale.
Splitting can, and changes no result: the layer that mixes the channels again adds up the branches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.graph.interpreter import by_channel
from edgekit.graph.nodes import (
    UNARY,
    Array,
    channel_axis,
    is_clipped,
    made_by,
    result,
    shape,
    size,
)
from edgekit.info import Task
from edgekit.quantize.branches import SEPARABLE, branch
from edgekit.quantize.gradients import Values, allowed_damage, with_gradients
from edgekit.quantize.spaces import Space
from edgekit.quantize.statistics import useful_range
from edgekit.quantize.targets import DEPTHWISE_BLOCK

# Starting an operator takes about as long as writing this many elements.
NODE_COST = 10_000
# What float adds to the cost of writing an element.
FLOAT_COST = 0.6
# What removing as much damage as the limit allows is worth, as a share of the model's time.
WORTH_OF_THE_LIMIT = 0.15
# Each further branch is rounded once as a partial sum, and once when it is added.
ROUNDINGS_PER_BRANCH = 2


@dataclass
class _Channels:
    """For each channel of some tensors: its range, and its summed squared gradients."""

    lows: Array
    highs: Array
    weights: Array

    def __getitem__(self, chosen: Array) -> "_Channels":
        return _Channels(self.lows[:, chosen], self.highs[:, chosen], self.weights[:, chosen])

    def running_damage(self) -> Array:
        """[tensors, n]: of rounding each tensor's first n + 1 channels on one grid."""
        spans = np.maximum.accumulate(self.highs, 1) - np.minimum.accumulate(self.lows, 1)
        return np.asarray((spans / 255) ** 2 / 12 * self.weights.cumsum(1))

    @staticmethod
    def stack(rows: Sequence["_Channels"]) -> "_Channels":
        return _Channels(*(np.vstack([vars(row)[name] for row in rows]) for name in vars(rows[0])))


def split_channels(
    graph: ir.Graph, task: Task, feeds: Sequence[list[Array]], max_drop: float
) -> None:
    # A ReLU is the same at every scale, so balancing has dealt with it.
    found = {
        bends[0]: space
        for space in SEPARABLE.find_all(graph)
        if (bends := [value for value in space.axes if made_by(value, *UNARY - {"Clip"})])
        and _most_branches(space) > 1
    }
    if not found:
        return
    sums = {result(n): channel_axis(n) for space in found.values() for n in space.consumers}
    axes = sums | {value: axis for space in found.values() for value, axis in space.axes.items()}
    measured = _measure(graph, task, feeds, axes)
    whole_cost = sum(NODE_COST + size(result(node)) for node in graph)
    price = allowed_damage(task, max_drop) / (WORTH_OF_THE_LIMIT * whole_cost)
    partitions = {}
    for bend, space in found.items():
        harm = sum(measured[result(node)].running_damage()[0, -1] for node in space.consumers)
        least_gain = price * _branch_cost(space) + ROUNDINGS_PER_BRANCH * harm
        channels = _Channels.stack([measured[v] for v in space.axes if not is_clipped(v)])
        partitions[bend] = _divide(channels, least_gain, _most_branches(space))
    for bend, parts in partitions.items():
        # One split rewrites the layers at the edge of the next, so each space is found anew.
        if len(parts) > 1 and (current := SEPARABLE.around(bend, axes[bend])):
            branch(graph, current, parts)


def _branch_cost(space: Space) -> int:
    """In elements written: every operator once more, and each partial sum and its addition."""
    sums = sum(NODE_COST + size(result(node)) for node in space.consumers)
    return NODE_COST * len(space.axes) + 2 * sums


def _most_branches(space: Space) -> int:
    """More would cost as much as leaving these tensors in float."""
    return 1 + int(FLOAT_COST * sum(map(size, space.axes)) / _branch_cost(space))


def _measure(
    graph: ir.Graph, task: Task, feeds: Sequence[list[Array]], axes: dict[ir.Value, int]
) -> dict[ir.Value, _Channels]:
    def in_photo(values: Values, gradients: Values) -> dict[ir.Value, _Channels]:
        found = {}
        for value in axes.keys() & values.keys():
            x, slopes = (by_channel(t[value], axes[value]) for t in (values, gradients))
            lows, highs = (end.numpy().clip(*useful_range(value)) for end in (x.amin(0), x.amax(0)))
            found[value] = _Channels(
                lows, highs, slopes.square().sum(0).nan_to_num(posinf=0).numpy()
            )
        return found

    measured = {v: _Channels(*np.zeros((3, 1, shape(v)[axis]))) for v, axis in axes.items()}
    for found in with_gradients(in_photo, graph, task, feeds, "Comparing channels"):
        for value, new in found.items():
            own = measured[value]
            own.lows, own.highs = np.minimum(own.lows, new.lows), np.maximum(own.highs, new.highs)
            own.weights += new.weights / len(feeds)
    return measured


def _divide(channels: _Channels, least_gain: float, most: int) -> list[Array]:
    parts = [np.arange(channels.lows.shape[1])]
    while len(parts) < most:
        gains, cuts = zip(*(_best_cut(channels[part]) for part in parts), strict=True)
        if max(gains) <= least_gain:
            break
        part = parts.pop(best := int(np.argmax(gains)))
        parts += [np.sort(part[half]) for half in cuts[best]]
    return parts


def _best_cut(channels: _Channels) -> tuple[float, list[Array]]:
    """The most damage that a cut removes, and the positions on each side of it."""
    damage, spans = channels.running_damage()[:, -1], channels.highs - channels.lows
    shares, count = spans / (spans.max(1, keepdims=True) + 1e-30), spans.shape[1]
    cuts = np.arange(DEPTHWISE_BLOCK, count - DEPTHWISE_BLOCK // 2 + 1, DEPTHWISE_BLOCK)
    gain, halves = 0.0, []
    # A channel may be loud in one tensor and quiet in the next, so several orders are tried.
    for loudness in (*shares, damage @ shares**2) if len(cuts) else ():
        for order in (np.argsort(loudness), np.argsort(-loudness)):
            before = channels[order].running_damage().sum(0)[cuts - 1]
            after = channels[order[::-1]].running_damage().sum(0)[count - cuts - 1]
            if (gains := damage.sum() - before - after).max() > gain:
                gain, halves = gains.max(), np.split(order, [cuts[gains.argmax()]])
    return gain, halves
