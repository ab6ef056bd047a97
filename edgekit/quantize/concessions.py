"""The order in which layers go back to float: most damage removed for the least time added."""

from dataclasses import dataclass

import onnx_ir as ir

from edgekit.graph.nodes import UNARY, inputs, is_depthwise, multiply_adds, result, size
from edgekit.quantize.damage import Damage
from edgekit.quantize.precision import Assignment, Group

# What float costs over INT8, in ns on a current x86 core. Only the ratios matter.
PER_MULTIPLY_ADD = 0.006
PER_DEPTHWISE_MULTIPLY_ADD = 0.004
PER_WEIGHT = 0.05
PER_ELEMENT = 0.04
PER_CONVERTED_ELEMENT = 0.07
PER_ACTIVATED_ELEMENT = 0.1


@dataclass(frozen=True)
class Concession:
    nodes: frozenset[ir.Node]
    damage_removed: float


def _float_cost(node: ir.Node) -> float:
    rate = PER_DEPTHWISE_MULTIPLY_ADD if is_depthwise(node) else PER_MULTIPLY_ADD
    weight = node.attributes.get("weight")
    weights = weight.value.size if weight else 0
    return rate * multiply_adds(node) + PER_WEIGHT * weights + PER_ELEMENT * size(result(node))


def _boundary_cost(group: Group, floats: frozenset[ir.Node]) -> float:
    """Converting where float meets INT8, and running an activation without its table."""
    if group.workers.isdisjoint(floats):
        return 0.0
    elements = max(map(size, group.values))
    if not group.workers <= floats:
        return PER_CONVERTED_ELEMENT * elements
    nodes = [
        n for v in group.values for n in (v.producer(), *v.consumers()) if n not in group.movers
    ]
    return PER_ACTIVATED_ELEMENT * elements * any(n and n.op_type in UNARY for n in nodes)


def rank_concessions(assignment: Assignment, damage: Damage) -> list[Concession]:
    """A greedy order that ends with every worker in float."""
    touched = {
        node: {assignment.group_of[value] for value in (*inputs(node), result(node))}
        for node in assignment.workers
    }
    costs = {node: _float_cost(node) for node in assignment.workers}
    # A tensor is exact only once all its workers are float, and often pays only with the next.
    alone = [frozenset([node]) for node in assignment.workers]
    around = [frozenset(group.workers) for group in assignment.groups]
    wider = [frozenset(n for g in touched[node] for n in g.workers) for node in assignment.workers]
    candidates = list(dict.fromkeys(alone + around + wider))
    floats: frozenset[ir.Node] = frozenset()

    def appraise(nodes: frozenset[ir.Node]) -> tuple[float, float]:
        after, groups = floats | nodes, {group for node in nodes for group in touched[node]}
        gain = sum(damage.of_weights[node] for node in nodes)
        gain += sum(damage.of_groups[group] for group in groups if group.workers <= after)
        cost = sum(costs[node] for node in nodes)
        cost += sum(_boundary_cost(g, after) - _boundary_cost(g, floats) for g in groups)
        return gain / max(cost, 100.0), gain

    ranked = []
    appraisals = {nodes: appraise(nodes) for nodes in candidates}
    while appraisals:
        best = max(appraisals, key=appraisals.__getitem__)
        ranked.append(Concession(best, appraisals[best][1]))
        floats |= best
        near = {other for node in best for group in touched[node] for other in group.workers}
        appraisals = {
            nodes - best: known if near.isdisjoint(nodes) else appraise(nodes - best)
            for nodes, known in appraisals.items()
            if not nodes <= best
        }
    return ranked
