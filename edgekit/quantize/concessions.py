"""The order in which layers leave INT8: most damage removed for the least time added.

A worker rounds at two ports, its input and its result. Giving up both makes it float. Where the
runtime has dynamic-range layers, giving up the result alone keeps the integer products.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from edgekit.graph.nodes import (
    UNARY,
    attribute,
    inputs,
    is_depthwise,
    multiply_adds,
    result,
    size,
    source,
)
from edgekit.quantize.damage import Damage
from edgekit.quantize.precision import Assignment, Group
from edgekit.quantize.targets import Target

# What float costs over INT8, in ns on a current x86 core. Only the ratios matter.
PER_MULTIPLY_ADD = 0.006
PER_DEPTHWISE_MULTIPLY_ADD = 0.004
PER_WEIGHT = 0.05
PER_ELEMENT = 0.04
LEAST_COST = 100.0
# With fewer inputs to each sum, float is as fast as rounding the input on every run.
NARROWEST_DYNAMIC = 32


class Port(NamedTuple):
    node: ir.Node
    is_input: bool


Ports = frozenset[Port]


@dataclass(frozen=True)
class Concession:
    ports: Ports
    damage_removed: float


def _cost(port: Port) -> float:
    node = port.node
    if not port.is_input:
        return PER_ELEMENT * size(result(node))
    rate = PER_DEPTHWISE_MULTIPLY_ADD if is_depthwise(node) else PER_MULTIPLY_ADD
    weight = attribute(node, "weight")
    return rate * multiply_adds(node) + PER_WEIGHT * (0 if weight is None else weight.size)


def _can_be_dynamic(node: ir.Node, target: Target) -> bool:
    is_dense = node.op_type in ("Conv", "Linear") and attribute(node, "groups", 1) == 1
    return target.dynamic and is_dense and attribute(node, "weight")[0].size >= NARROWEST_DYNAMIC


class _Ledger:
    """What any set of ports costs and gains, given those that were conceded before."""

    def __init__(self, assignment: Assignment, damage: Damage, target: Target) -> None:
        self._damage, self._target = damage, target
        self.conceded: Ports = frozenset()
        self.ports: dict[Group, set[Port]] = {group: set() for group in assignment.groups}
        self.groups: dict[ir.Node, set[Group]] = {node: set() for node in assignment.workers}
        for node in assignment.workers:
            for value in (*inputs(node), result(node)):
                self.ports[assignment.group_of[value]].add(Port(node, value is not result(node)))
                self.groups[node].add(assignment.group_of[value])
        self._costs = {port: _cost(port) for ports in self.ports.values() for port in ports}

    def closed(self, ports: Iterable[Port]) -> Ports:
        """`ports` and those that must go with them."""
        return frozenset(
            Port(node, side)
            for node, is_input in ports
            for side in {False, is_input or not _can_be_dynamic(node, self._target)}
        )

    def appraise(self, ports: Ports) -> tuple[float, float]:
        """Damage removed for each ns, and in all."""
        before, after = self.conceded, self.conceded | ports
        groups = {group for port in ports for group in self.groups[port.node]}
        freed = (g for g in groups if self.ports[g] <= after and not self.ports[g] <= before)
        gain = sum(self._damage.of_groups[group] for group in freed)
        gain += sum(self._damage.of_weights[port.node] for port in ports if port.is_input)
        cost = sum(self._costs[port] for port in ports)
        cost += sum(self._boundary(g, after) - self._boundary(g, before) for g in groups)
        for node in {port.node for port in ports}:
            cost += self._rounding(node, after) - self._rounding(node, before)
        return gain / max(cost, LEAST_COST), gain

    def _boundary(self, group: Group, conceded: Ports) -> float:
        """Converting where float meets INT8, and running an activation without its table."""
        floats = [Port(node, False) in conceded for node in group.workers]
        if not any(floats):
            return 0.0
        elements = max(map(size, group.values))
        if not all(floats):
            return self._target.conversion_cost * elements
        around = (node for v in group.values for node in (v.producer(), *v.consumers()))
        has_table = any(n and n.op_type in UNARY and n not in group.movers for n in around)
        return self._target.activation_cost * elements * has_table

    def _rounding(self, node: ir.Node, conceded: Ports) -> float:
        is_dynamic = Port(node, False) in conceded and Port(node, True) not in conceded
        return 2 * self._target.conversion_cost * size(source(node)) * is_dynamic


def rank_concessions(assignment: Assignment, damage: Damage, target: Target) -> list[Concession]:
    """A greedy order that ends with every worker in float."""
    ledger = _Ledger(assignment, damage, target)
    # A tensor is exact only once all its ports are, and often pays only together with the next.
    alone = [{Port(node, True)} for node in assignment.workers]
    around = list(ledger.ports.values())
    wider = [{p for g in groups for p in ledger.ports[g]} for groups in ledger.groups.values()]
    appraisals = {
        ports: ledger.appraise(ports) for ports in map(ledger.closed, alone + around + wider)
    }
    ranked = []
    while appraisals:
        best = max(appraisals, key=appraisals.__getitem__)
        ranked.append(Concession(best, appraisals[best][1]))
        ledger.conceded |= best
        near = {n for port in best for group in ledger.groups[port.node] for n in group.workers}
        appraisals = {
            ports - best: ledger.appraise(ports - best)
            if any(p.node in near for p in ports)
            else known
            for ports, known in appraisals.items()
            if not ports <= best
        }
    return ranked
