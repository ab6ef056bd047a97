"""The FMCSNet paper's building blocks: PConv, PGConv, Shift, ShiftMLP and both FMCSBlock units."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PCONV_RATIO = 4
SHIFT_RATIO = 12
# Where a shifted channel reads from in a 3 x 3 window: it moves right, left, up and down.
SHIFT_TAPS = ((1, 0), (1, 2), (2, 1), (0, 1))


def conv_norm(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *[nn.ReLU(inplace=True)] * relu)


def divisor_ratio(channels: int) -> int:
    """The divisor just below the median divisor, which is the largest below the square root."""
    return max(d for d in range(1, math.isqrt(max(1, channels - 1)) + 1) if channels % d == 0)


def shuffle(left: Tensor, right: Tensor) -> Tensor:
    """Concatenate two halves and interleave their channels."""
    return F.channel_shuffle(torch.cat([left, right], 1), 2)


class PConv(nn.Module):
    """A 3 x 3 convolution of the last `1 / ratio` of the channels. Shift moves the first ones."""

    def __init__(self, channels: int, ratio: int = PCONV_RATIO) -> None:
        super().__init__()
        part = channels // ratio
        self.parts = [channels - part, part]
        self.conv = nn.Conv2d(part, part, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        kept, convolved = x.split(self.parts, 1)
        return torch.cat([kept, self.conv(convolved)], 1)


class GroupedConv(nn.Conv2d):
    """A 3 x 3 convolution in small groups. PyTorch trains it far faster as a dense one."""

    def __init__(self, channels: int, stride: int, groups: int) -> None:
        super().__init__(channels, channels, 3, stride, 1, groups=groups, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        owners = torch.arange(self.in_channels, device=x.device) // self.weight.shape[1]
        dense = (
            self.weight.repeat(1, self.groups, 1, 1) * (owners[:, None] == owners)[..., None, None]
        )
        return F.conv2d(x, dense, None, self.stride, 1)


class PGConv(nn.Sequential):
    """PConv on `channels / g` channels, then a 3 x 3 convolution in that many groups."""

    def __init__(self, channels: int, stride: int = 1) -> None:
        ratio = divisor_ratio(channels)
        grouped = GroupedConv(channels, stride, channels // ratio)
        super().__init__(PConv(channels, ratio), grouped, nn.BatchNorm2d(channels))


class Shift(nn.Module):
    """Moves a twelfth of the channels one pixel in each direction, and fills with zeros."""

    kernel: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        part = channels // SHIFT_RATIO
        kernel = torch.zeros(channels, 1, 3, 3)
        for index, (row, column) in enumerate(SHIFT_TAPS):
            kernel[index * part : (index + 1) * part, 0, row, column] = 1
        kernel[len(SHIFT_TAPS) * part :, 0, 1, 1] = 1
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel, padding=1, groups=len(self.kernel))


class ShiftMLP(nn.Module):
    """Shift, LayerNorm, an MLP at each position, DropPath. The caller adds the shortcut."""

    def __init__(self, channels: int, hidden: int, drop_path: float = 0.0) -> None:
        super().__init__()
        self.shift = Shift(channels)
        self.norm = nn.LayerNorm(channels)
        self.up = nn.Linear(channels, hidden)
        self.down = nn.Linear(hidden, channels, bias=False)
        self.drop_path = drop_path

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(self.up(self.norm(self.shift(x).permute(0, 2, 3, 1))).relu())
        if self.training and self.drop_path:
            x = x * F.dropout(x.new_ones(len(x), 1, 1, 1), self.drop_path)
        return x.permute(0, 3, 1, 2)


def _depthwise(channels: int, stride: int = 1) -> nn.Module:
    return conv_norm(channels, channels, 3, stride, channels, relu=False)


class BasicUnit(nn.Module):
    """The paper's Fig. 4a: a residual unit that keeps the map's size and needs no shuffle."""

    def __init__(
        self, channels: int, hidden: int, ratio: int, pgconv: bool, drop_path: float
    ) -> None:
        super().__init__()
        self.spatial = PConv(channels, ratio) if pgconv else _depthwise(channels)
        self.mlp = ShiftMLP(channels, hidden, drop_path)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.spatial(x))


class ShuffleUnit(nn.Module):
    """ShuffleNetV2's basic unit, which stands in for BasicUnit when ShiftMLP is off."""

    def __init__(self, channels: int, pgconv: bool) -> None:
        super().__init__()
        half = channels // 2
        spatial = PConv(half) if pgconv else _depthwise(half)
        self.branch = nn.Sequential(conv_norm(half, half), spatial, conv_norm(half, half))

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        return shuffle(kept, self.branch(changed))


class CoreUnit(nn.Module):
    """The paper's Fig. 4b: two branches that halve the map, concatenated and shuffled."""

    def __init__(self, inputs: int, outputs: int, pgconv: bool, shift_mlp: bool) -> None:
        super().__init__()
        half = outputs // 2
        spatial = PGConv if pgconv else _depthwise
        self.left = nn.Sequential(spatial(inputs, 2), conv_norm(inputs, half))
        self.right = nn.Sequential(conv_norm(inputs, half), spatial(half, 2))
        self.mix = ShiftMLP(half, half) if shift_mlp else conv_norm(half, half)
        self.residual = shift_mlp

    def forward(self, x: Tensor) -> Tensor:
        right = self.right(x)
        return shuffle(self.left(x), right + self.mix(right) if self.residual else self.mix(right))
