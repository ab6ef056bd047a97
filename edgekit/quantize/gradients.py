"""How strongly each element of each tensor moves the answer that the user cares about.

One backward pass gives this for the whole graph. The noise that rounding adds anywhere then has
a known first-order effect on the answer, with no need to try each layer in turn.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.interpreter import Interpreter
from edgekit.graph.nodes import VIEWS, Array, made_by, source
from edgekit.info import Task
from edgekit.quantize.lanes import in_lanes

Summary = TypeVar("Summary")
Values = dict[ir.Value, Tensor]
# A random number that depends on the outputs; the variance of its error is the damage done.
Question = Callable[[list[Tensor], torch.Generator], Tensor]

RIVAL_CLASSES = 3
ALL_LOGITS_WEIGHT = 0.3
BOX_WEIGHT = 1.0


def _projection(tensor: Tensor, rng: torch.Generator) -> Tensor:
    return (tensor * torch.randn(tensor.shape, generator=rng)).sum()


def _margin(outputs: list[Tensor], rng: torch.Generator) -> Tensor:
    logits = outputs[0].flatten()
    best = logits.topk(min(len(logits), 1 + RIVAL_CLASSES)).values
    rival = best[int(torch.randint(1, len(best), (), generator=rng))]
    spread = _projection(logits - logits.mean(), rng) / math.sqrt(len(logits))
    return best[0] - rival + ALL_LOGITS_WEIGHT * spread


def _relative(outputs: list[Tensor], rng: torch.Generator) -> Tensor:
    return torch.stack([_projection(o / (o.detach().norm() + 1e-12), rng) for o in outputs]).sum()


def _confident_boxes(outputs: list[Tensor], rng: torch.Generator) -> Tensor:
    encodings, scores = outputs
    confidence = scores.detach().amax(-1, keepdim=True)
    return _projection(scores, rng) + BOX_WEIGHT * _projection(encodings * confidence, rng)


QUESTIONS: dict[Task, Question] = {
    "classify": _margin,
    "detect": _confident_boxes,
    "segment": _relative,
    "raw": _relative,
}
# About how much damage costs a point. It only steers: the limit is checked on the real file.
DAMAGE_PER_POINT: dict[Task, float] = {
    "classify": 0.06,
    "detect": 0.06,
    "segment": 0.005,
    "raw": 0.005,
}


def allowed_damage(task: Task, points: float) -> float:
    return DAMAGE_PER_POINT[task] * points**2


def _asked_about(graph: ir.Graph, task: Task) -> list[ir.Value]:
    values = list(graph.outputs)
    while task == "classify" and (node := made_by(values[0], "Output", "Softmax", *VIEWS)):
        values[0] = source(node)
    return values


def with_gradients(
    summarise: Callable[[Values, Values], Summary],
    graph: ir.Graph,
    task: Task,
    feeds: Sequence[list[Array]],
    description: str,
) -> Iterator[Summary]:
    """For each feed, a summary of every computed value and the question's gradient there."""
    interpreter, asked = Interpreter(graph), _asked_about(graph, task)

    def traced(node: ir.Node, tensor: Tensor) -> Tensor:
        is_start = node.op_type != "Constant" and not tensor.requires_grad
        return tensor.detach().requires_grad_() if is_start else tensor

    @torch.enable_grad()
    def differentiate(number: int) -> tuple[Values, Values]:
        computed = interpreter.run(feeds[number], traced)
        values = {v: t for v, t in computed.items() if t.requires_grad}
        rng = torch.Generator().manual_seed(number)
        answer = QUESTIONS[task]([values[value] for value in asked], rng)
        found = torch.autograd.grad(answer, list(values.values()), materialize_grads=True)
        return {v: t.detach() for v, t in values.items()}, dict(zip(values, found, strict=True))

    return in_lanes(lambda n: summarise(*differentiate(n)), range(len(feeds)), description)
