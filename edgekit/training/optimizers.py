"""A recipe's optimizers, behind one step and one flat state."""

import torch
from torch import Tensor, nn

from edgekit.training.recipe import Recipe

SMALLEST_MUON_SIDE = 16


class Optimizers:
    def __init__(self, trainable: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = [p for p in trainable.parameters() if p.requires_grad]
        # Muon takes matrices only, so it steps a 2-D view of each channels-last convolution.
        self._matrices = {
            p: p.detach().movedim(1, -1).view(len(p), -1)
            for p in self._parameters
            if recipe.optimizer == "muon" and _is_hidden_matrix(p)
        }
        others = [p for p in self._parameters if p not in self._matrices]
        groups = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        ]
        adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
        self._optimizers: list[torch.optim.Optimizer] = [adam(groups, fused=True)]
        if self._matrices:
            views = list(self._matrices.values())
            self._optimizers.append(
                torch.optim.Muon(
                    views, weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw"
                )
            )

    def step(self, rate_factor: float) -> None:
        if self._recipe.max_gradient_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._recipe.max_gradient_norm)
        for parameter, view in self._matrices.items():
            grad = parameter.grad
            view.grad = None if grad is None else grad.movedim(1, -1).reshape(view.shape)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self._recipe.learning_rate * rate_factor
            optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, optimizer in enumerate(self._optimizers)
            for index, slots in optimizer.state_dict()["state"].items()
            for name, value in slots.items()
        }

    def load_state(self, flat: dict[str, Tensor]) -> None:
        states = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, value in flat.items():
            number, index, name = key.split(".")
            groups = self._optimizers[int(number)].param_groups
            parameter = [p for group in groups for p in group["params"]][int(index)]
            if value.shape == parameter.shape:
                # The fused step walks raw memory, so the state needs its parameter's layout.
                value = torch.empty_like(parameter).copy_(value)
            states[int(number)]["state"].setdefault(int(index), {})[name] = value
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def _is_hidden_matrix(parameter: Tensor) -> bool:
    shape = parameter.shape
    flat = len(shape) >= 2 and parameter.movedim(1, -1).is_contiguous()
    return flat and min(shape[:2]) >= SMALLEST_MUON_SIDE
