"""The training loop, for every task."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.prefetch import prefetched
from edgekit.errors import CheckError
from edgekit.info import ModelInfo
from edgekit.networks.checkpoint import save_checkpoint
from edgekit.progress import note, track
from edgekit.training.devices import (
    autocast,
    best_device,
    from_leader,
    is_leader,
    mean_over_processes,
    process_count,
    rank,
)
from edgekit.training.optimizers import Optimizers
from edgekit.training.recipe import Recipe
from edgekit.training.run_folder import Epoch, RunFolder

MOST_VALIDATIONS = 20
MOST_THREADS = 8

Batch = tuple[Tensor, ...]


class Batches(Protocol):
    """A task's training data. Several threads ask it for batches at once."""

    steps_per_epoch: int

    def batch(self, step: int, rng: np.random.Generator) -> Batch: ...


class Objective(nn.Module):
    """A task's loss and score. `model` is what is saved; other members serve training only."""

    model: nn.Module
    score_name: str

    def forward(self, *batch: Tensor) -> Tensor:
        raise NotImplementedError

    def validate(self, device: torch.device) -> float:
        raise NotImplementedError


def _draw(
    batches: Batches, steps: Sequence[int], seed: int, device: torch.device
) -> Iterator[Batch]:
    """Each step draws from its own seed, so a resumed run sees what an unbroken one would."""
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    threads = max(1, min(MOST_THREADS, cores // 4 if device.type == "cpu" else cores - 1))
    return prefetched(lambda n: batches.batch(n, np.random.default_rng([seed, n])), steps, threads)


def fit(
    objective: Objective, batches: Batches, recipe: Recipe, info: ModelInfo, run: RunFolder
) -> None:
    """Train to the end of `recipe`, from wherever `run` stopped, and keep the best checkpoint."""
    device = best_device()
    objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = Optimizers(objective, recipe)
    state = run.load_state() if is_leader() else None
    state, run.history = from_leader((state, run.history))
    if state:
        objective.load_state_dict(_under("objective.", state))
        optimizers.load_state(_under("optimizer.", state))
        note(f"Resuming after epoch {len(run.history)} of {recipe.epochs}.")
    shared: nn.Module = objective
    if process_count() > 1:
        shared = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)

    def save_state() -> None:
        run.save_state(
            {f"objective.{name}": value for name, value in objective.state_dict().items()}
            | {f"optimizer.{name}": value for name, value in optimizers.state().items()}
        )

    if is_leader():
        save_state()
    for number in range(len(run.history) + 1, recipe.epochs + 1):
        started = time.monotonic()
        loss = _train_epoch(shared, batches, optimizers, recipe, number, device)
        epoch = Epoch(number, loss, time.monotonic() - started)
        run.history.append(epoch)
        if not is_leader():
            continue
        report = f"Epoch {number}/{recipe.epochs}: loss {loss:.3f}, {epoch.seconds:.0f} s"
        if (recipe.epochs - number) % math.ceil(recipe.epochs / MOST_VALIDATIONS) == 0:
            with torch.no_grad():
                epoch.score = objective.eval().validate(device)
            report += f", validation {objective.score_name} {epoch.score:.1f}"
            if run.best_epoch() is epoch:
                save_checkpoint(run.best, objective.model.state_dict(), info)
        save_state()
        note(report)
    if is_leader():
        run.finish()


def _train_epoch(
    objective: nn.Module,
    batches: Batches,
    optimizers: Optimizers,
    recipe: Recipe,
    number: int,
    device: torch.device,
) -> float:
    objective.train()
    torch.manual_seed(recipe.seed * 100_003 + number + (rank() << 40))
    count = batches.steps_per_epoch
    # The processes take the epoch's batches in turn, and all take the same number.
    turns = range(0, count, process_count())
    first = (number - 1) * count
    own = [first + (turn + rank()) % count for turn in turns]
    loader = _draw(batches, own, recipe.seed, device)
    total = 0.0
    for turn, batch in zip(turns, track(loader, f"Epoch {number}", len(own)), strict=True):
        with autocast(device):
            loss = objective(*(tensor.to(device) for tensor in batch))
        total += mean_over_processes(loss)
        if not math.isfinite(total):
            raise CheckError(
                f"Training diverged in epoch {number}. Try a lower --learning-rate, in a new --out."
            )
        loss.backward()
        optimizers.step(recipe.rate_factor(first + turn, recipe.epochs * count))
    return total / len(turns)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}
