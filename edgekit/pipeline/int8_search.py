"""Finding the fastest plan whose real file meets the accuracy limit."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import torch

from edgekit.errors import CheckError
from edgekit.graph.nodes import layer, multiply_adds
from edgekit.info import ModelInfo
from edgekit.pipeline.calibration_data import Photos
from edgekit.pipeline.closeness import Judge, Loss
from edgekit.pipeline.conversion import WRITERS, Format
from edgekit.quantize.gradients import allowed_damage
from edgekit.quantize.planner import Planner, Precision, calibrate
from edgekit.quantize.targets import INTEGER_ONLY, LITERT, ONNX_RUNTIME
from edgekit.runtimes.session import MOST_THREADS, Session, open_session

TARGETS = {"tflite": LITERT, "onnx": ONNX_RUNTIME}
# A plan this near the limit has no speed left worth another try.
NEAR_THE_LIMIT = 0.9
TRIES_TO_GAIN_SPEED = 4
# With this many times the damage that the limit usually allows, INT8 everywhere is not tried first.
HOPELESS = 3


@dataclass(frozen=True)
class Layer:
    path: str
    # Of the error that INT8 everywhere would cause.
    error_share: float
    precision: Precision


@dataclass(frozen=True)
class Verdict:
    loss: Loss
    calibration_images: int
    # Of the multiply-adds.
    int8_share: float
    layers: list[Layer]


@dataclass(frozen=True)
class Plan:
    graph: ir.Graph
    verdict: Verdict


def find_plans(
    graph: ir.Graph,
    info: ModelInfo,
    formats: Sequence[Format],
    reference: Session,
    photos: Photos,
    max_drop: float,
    integer_only: bool,
    scratch: Path,
) -> dict[Format, Plan]:
    targets = [INTEGER_ONLY if integer_only else TARGETS[kind] for kind in formats]
    judge, plans = Judge(reference, photos, info), {}
    planners = calibrate(graph, info.task, photos.calibrating, targets, max_drop)
    for kind, planner in zip(formats, planners, strict=True):

        def loss_of(candidate: ir.Graph, kind: Format = kind) -> Loss:
            file = scratch / f".candidate.{kind}"
            file.write_bytes(WRITERS[kind](candidate, info))
            return judge.loss(open_session(file, min(MOST_THREADS, torch.get_num_threads())))

        count, found, loss = _search(
            planner, loss_of, max_drop, allowed_damage(info.task, max_drop)
        )
        if loss.bound > max_drop:
            way_out = "leave out --integer-only" if integer_only else "use the float file"
            raise CheckError(
                f"The best INT8 .{kind} may lose {loss.bound:.2g} points ({loss.measure} on "
                f"{loss.images} photos) and the limit is {max_drop:g}, so nothing was written. "
                f"Raise --max-drop, or {way_out}."
            )
        plans[kind] = Plan(found, _verdict(planner, count, loss))
    return plans


def _search(
    planner: Planner, loss_of: Callable[[ir.Graph], Loss], limit: float, usual_damage: float
) -> tuple[int, ir.Graph, Loss]:
    """Loss grows as the root of the damage left, so each try says where to aim the next."""
    last = 0 if planner.target.integer_only else planner.most_concessions
    failed, count, tries = -1, 0, 0
    if planner.damage_left(0) > HOPELESS * usual_damage:
        count = next((n for n in range(last) if planner.damage_left(n) <= usual_damage), last)
    passed: tuple[int, ir.Graph, Loss] | None = None
    while True:
        graph = planner.plan(count)
        loss, tries = loss_of(graph), tries + 1
        if loss.bound <= limit:
            passed = count, graph, loss
        elif count == last:
            return passed or (count, graph, loss)
        else:
            failed = count
        if passed and (
            passed[0] == failed + 1
            or passed[2].bound >= NEAR_THE_LIMIT * limit
            or tries >= TRIES_TO_GAIN_SPEED
        ):
            return passed
        # Aim lower after each failure, in case some of the loss is not damage that was foreseen.
        aim = limit * (0.95 if passed else 0.95**tries)
        allowed = planner.damage_left(count) * (aim / max(loss.bound, 1e-9)) ** 2
        counts = range(failed + 1, passed[0] if passed else last + 1)
        count = next((n for n in counts if planner.damage_left(n) <= allowed), counts[-1])


def _verdict(planner: Planner, count: int, loss: Loss) -> Verdict:
    conceded, damage = planner.conceded(count), planner.damage
    errors: dict[str, float] = defaultdict(float)
    for node in planner.assignment.workers:
        errors[layer(node)] += damage.of_weights.get(node, 0)
    for group, amount in damage.of_groups.items():
        # A tensor's rounding is charged to the layers that need it rounded.
        for node in group.workers:
            errors[layer(node)] += amount / len(group.workers)
    total, kept = sum(errors.values()) or 1, {layer(node): how for node, how in conceded.items()}
    layers = [Layer(path, error / total, kept.get(path, "INT8")) for path, error in errors.items()]
    floats = [node for node, precision in conceded.items() if precision == "float"]
    int8_share = 1 - sum(map(multiply_adds, floats)) / sum(map(multiply_adds, planner.graph))
    return Verdict(loss, len(planner.feeds), int8_share, layers)
