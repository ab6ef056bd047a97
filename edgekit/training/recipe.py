"""The settings of a training run."""

from dataclasses import dataclass
from typing import Literal

RecipeName = Literal["default", "paper"]


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    # "muon" steps the hidden weight matrices with Muon and everything else with AdamW.
    optimizer: Literal["muon", "adamw", "adam"] = "adamw"
    schedule: Literal["warm-linear", "constant", "step"] = "warm-linear"
    max_gradient_norm: float | None = 1.0
    # Pairs of (share of the run that is over, share of the input size to train at from then on).
    sizes: tuple[tuple[float, float], ...] = ((0.0, 1.0),)
    # Images are drawn by their class's size to the power of minus this.
    class_balance: float = 0.0
    label_smoothing: float = 0.0
    strong_augmentation: bool = True
    teacher: str | None = None
    seed: int = 0

    def rate_factor(self, step: int, steps: int) -> float:
        if self.schedule == "constant":
            return 1.0
        if self.schedule == "step":
            return float(0.1 ** (step * self.epochs // steps // 10))
        warm_up = max(1, min(steps // 10, 300))
        return min((step + 1) / warm_up, (steps - step) / (0.7 * steps), 1.0)

    def side_at(self, progress: float, full_side: int) -> int:
        share = next(share for start, share in reversed(self.sizes) if progress >= start)
        return full_side if share == 1 else min(full_side, max(64, round(full_side * share)))
