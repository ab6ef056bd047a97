"""The training loop, for every task."""

import math
import os
import time
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from edgekit.errors import CheckError
from edgekit.info import ModelInfo
from edgekit.networks.checkpoint import save_checkpoint
from edgekit.progress import note, track
from edgekit.training.optimizers import Optimizers
from edgekit.training.recipe import Recipe
from edgekit.training.run_folder import Epoch, RunFolder

MOST_VALIDATIONS = 20

Batch = tuple[Tensor, ...]


class Batches(Protocol):
    """A task's training data. It may be sent to worker processes."""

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


class _Steps(Dataset[Batch]):
    """Each step draws from its own seed, so a resumed run sees what an unbroken one would."""

    def __init__(self, batches: Batches, seed: int) -> None:
        self._batches = batches
        self._seed = seed

    def __getitem__(self, step: int) -> Batch:
        return self._batches.batch(step, np.random.default_rng([self._seed, step]))


def fit(
    objective: Objective, batches: Batches, recipe: Recipe, info: ModelInfo, run: RunFolder
) -> None:
    """Train to the end of `recipe`, from wherever `run` stopped, and keep the best checkpoint."""
    device = best_device()
    objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = Optimizers(objective, recipe)
    if state := run.load_state():
        objective.load_state_dict(_under("objective.", state))
        optimizers.load_state(_under("optimizer.", state))
        note(f"Resuming after epoch {len(run.history)} of {recipe.epochs}.")

    def save_state() -> None:
        run.save_state(
            {f"objective.{name}": value for name, value in objective.state_dict().items()}
            | {f"optimizer.{name}": value for name, value in optimizers.state().items()}
        )

    save_state()
    for number in range(len(run.history) + 1, recipe.epochs + 1):
        started = time.monotonic()
        loss = _train_epoch(objective, batches, optimizers, recipe, number, device)
        epoch = Epoch(number, loss, time.monotonic() - started)
        run.history.append(epoch)
        report = f"Epoch {number}/{recipe.epochs}: loss {loss:.3f}, {epoch.seconds:.0f} s"
        if (recipe.epochs - number) % math.ceil(recipe.epochs / MOST_VALIDATIONS) == 0:
            with torch.no_grad():
                epoch.score = objective.eval().validate(device)
            report += f", validation {objective.score_name} {epoch.score:.1f}"
            if run.best_epoch() is epoch:
                save_checkpoint(run.best, objective.model.state_dict(), info)
        save_state()
        note(report)
    run.finish()


def _train_epoch(
    objective: Objective,
    batches: Batches,
    optimizers: Optimizers,
    recipe: Recipe,
    number: int,
    device: torch.device,
) -> float:
    objective.train()
    torch.manual_seed(recipe.seed * 100_003 + number)
    steps = range((number - 1) * batches.steps_per_epoch, number * batches.steps_per_epoch)
    cores = os.cpu_count() or 1
    workers = min(8, cores // 4 if device.type == "cpu" else cores - 1)
    loader = DataLoader(_Steps(batches, recipe.seed), None, sampler=steps, num_workers=workers)
    total = 0.0
    for step, batch in zip(steps, track(loader, f"Epoch {number}", len(steps)), strict=True):
        with autocast(device):
            loss = objective(*(tensor.to(device) for tensor in batch))
        total += loss.item()
        if not math.isfinite(total):
            raise CheckError(f"Training diverged in epoch {number}. Try a lower --learning-rate.")
        loss.backward()
        optimizers.step(recipe.rate_factor(step, recipe.epochs * batches.steps_per_epoch))
    return total / len(steps)


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device))


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}
