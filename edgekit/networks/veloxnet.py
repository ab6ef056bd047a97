"""VeloxNet: SqueezeNet's outline with gated MLP blocks in place of its fire modules."""

from typing import Literal, get_args

import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.errors import InputError

Gate = Literal["low-rank", "dense", "pointwise", "none"]

GATE_GRID = 13
GATE_RANK = 36
SMALLEST_INPUT = 32


def _layer_norm(width: int, enabled: bool) -> nn.Module:
    return nn.LayerNorm(width) if enabled else nn.Identity()


def _pool_to_grid(x: Tensor) -> Tensor:
    side = x.shape[-1]
    if side == GATE_GRID:
        return x
    if side < GATE_GRID:
        return F.interpolate(x, GATE_GRID, mode="bilinear")
    stride = side // GATE_GRID
    return F.avg_pool2d(x, side - (GATE_GRID - 1) * stride, stride)


class LowRankMixer(nn.Module):
    """Mixes all positions of a channel through a bottleneck, on a coarse grid."""

    def __init__(self) -> None:
        super().__init__()
        self.squeeze = nn.Linear(GATE_GRID**2, GATE_RANK, bias=False)
        self.expand = nn.Linear(GATE_RANK, GATE_GRID**2, bias=False)
        nn.init.normal_(self.expand.weight, std=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        side = x.shape[1]
        coarse = _pool_to_grid(x.permute(0, 3, 1, 2))
        gate = (self.expand(self.squeeze(coarse.flatten(2))) + 1).reshape(coarse.shape)
        if side != GATE_GRID:
            gate = F.interpolate(gate, side, mode="bilinear")
        return gate.permute(0, 2, 3, 1)


class DenseMixer(nn.Module):
    """The paper's Eq. 6 as written: one weight for every pair of positions."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.mix = nn.Linear(side**2, side**2)
        nn.init.normal_(self.mix.weight, std=1e-3 / side)
        nn.init.ones_(self.mix.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(x.flatten(1, 2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)


class GatedUnit(nn.Module):
    """One half of the channels, mixed over positions, scales the other half."""

    def __init__(self, width: int, mixer: nn.Module, norm: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, width)
        self.norm = _layer_norm(width // 2, norm)
        self.mixer = mixer
        self.down = nn.Linear(width // 2, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = F.gelu(self.up(x)).chunk(2, dim=-1)
        return self.down(value * self.mixer(self.norm(gate)))


class PointwiseUnit(nn.Module):
    """The reading that has the paper's parameters and FLOPs, but mixes no positions."""

    def __init__(self, width: int, norm: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, width, bias=False)
        self.norm = _layer_norm(width, norm)
        self.down = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(self.up(x))
        return self.down(hidden * self.norm(hidden))


def _unit(gate: Gate, width: int, side: int, norm: bool) -> nn.Module:
    if gate == "none":
        return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width, False))
    if gate == "pointwise":
        return PointwiseUnit(width, norm)
    return GatedUnit(width, DenseMixer(side) if gate == "dense" else LowRankMixer(), norm)


class Block(nn.Module):
    """A pre-norm residual block on a channels-last map."""

    def __init__(self, unit: nn.Module, width: int, residual: bool, norm: bool) -> None:
        super().__init__()
        self.norm = _layer_norm(width, norm)
        self.unit = unit
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        update = self.unit(self.norm(x))
        return x + update if self.residual else update


class Stage(nn.Module):
    """Halves the map, then runs its blocks."""

    def __init__(self, blocks: list[Block]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(F.max_pool2d(x, 3, 2).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class VeloxNet(nn.Module):
    """Takes pixels scaled to 0..1 and returns logits. The defaults have 399,366 parameters."""

    def __init__(
        self,
        classes: int = 5,
        width: int = 156,
        depth: int = 8,
        size: int = 224,
        gate: Gate = "low-rank",
        residual: bool = True,
        norm: bool = True,
    ) -> None:
        super().__init__()
        if gate not in get_args(Gate):
            raise InputError(f"VeloxNet has no gate {gate!r}. Use {', '.join(get_args(Gate))}.")
        if width < 2 or width % 2 or depth < 3 or size < SMALLEST_INPUT:
            raise InputError(
                f"VeloxNet needs an even width, at least 3 blocks and a size of {SMALLEST_INPUT} "
                f"or more; got width {width}, depth {depth} and size {size}."
            )
        self.input_norm = nn.BatchNorm2d(3)
        self.stem = nn.Conv2d(3, width, 3, stride=2, bias=False)
        early = max(1, (depth + 2) // 4)
        side = (size - 1) // 2
        stages = []
        for count in (early, early, depth - 2 * early):
            side = (side - 1) // 2
            units = [_unit(gate, width, side, norm) for _ in range(count)]
            stages.append(Stage([Block(unit, width, residual, norm) for unit in units]))
        self.stages = nn.Sequential(*stages)
        self.head = nn.Linear(width, classes, bias=False)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.stages(self.stem(self.input_norm(x)))

    def forward_head(self, features: Tensor) -> Tensor:
        # The paper's 1 x 1 convolution and average commute; averaging first is cheaper.
        return self.head(features.mean((2, 3)))

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
