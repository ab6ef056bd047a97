"""FMCSNet: the paper's backbone under a light feature pyramid and an anchor-free head."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.errors import InputError
from edgekit.networks.fmcs_blocks import BasicUnit, CoreUnit, ShuffleUnit, conv_norm

STAGE_WIDTHS = {0.5: (48, 96, 192), 1.0: (116, 232, 464)}
# These two bring each scale to the paper's count of parameters.
MLP_WIDTHS = {0.5: (48, 96, 96), 1.0: (29, 58, 116)}
PCONV_RATIOS = {0.5: 4, 1.0: 8}
STAGE_UNITS = (4, 8, 4)
STEM_WIDTH = 24
NECK_WIDTH = 64
STRIDES = (8, 16, 32)
# A cell's box is predicted relative to a square of this many strides around it.
ANCHOR_STRIDES = 5
FIRST_SCORE = 0.01


def make_anchors(height: int, width: int) -> Tensor:
    """One normalised (cy, cx, h, w) for each cell of each level, in the order of the outputs."""
    levels = []
    for stride in STRIDES:
        rows, columns = torch.arange(height // stride), torch.arange(width // stride)
        centres = torch.cartesian_prod(rows, columns) + 0.5
        levels.append(stride * F.pad(centres, (0, 2), value=ANCHOR_STRIDES))
    return torch.cat(levels) / torch.tensor([height, width] * 2)


class Stem(nn.Module):
    """ShuffleNetV2's: a strided convolution, BatchNorm, ReLU and max pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, STEM_WIDTH, 3, 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(STEM_WIDTH)
        self.norm.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        # With its gain fixed at one, the norm commutes with the pool. Pooling first spares
        # training three quarters of the largest map; norm first folds into the convolution.
        if self.training:
            return self.norm(F.max_pool2d(self.conv(x), 3, 2, 1)).relu()
        return F.max_pool2d(self.norm(self.conv(x)).relu(), 3, 2, 1)


class Backbone(nn.Module):
    """Returns the maps at strides 8, 16 and 32."""

    def __init__(self, scale: float, pgconv: bool, shift_mlp: bool, drop_path: float) -> None:
        super().__init__()
        self.stem = Stem()
        self.stages = nn.ModuleList()
        inputs = STEM_WIDTH
        for width, hidden, count in zip(
            STAGE_WIDTHS[scale], MLP_WIDTHS[scale], STAGE_UNITS, strict=True
        ):
            units = [
                BasicUnit(width, hidden, PCONV_RATIOS[scale], pgconv, drop_path)
                if shift_mlp
                else ShuffleUnit(width, pgconv)
                for _ in range(count - 1)
            ]
            self.stages.append(nn.Sequential(CoreUnit(inputs, width, pgconv, shift_mlp), *units))
            inputs = width

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class Context(nn.Module):
    """Widens what a cell sees with pools of growing reach, as spatial pyramid pooling does."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.reduce = conv_norm(inputs, NECK_WIDTH)
        self.merge = conv_norm(3 * NECK_WIDTH, NECK_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = self.reduce(x)
        near = F.max_pool2d(x, 5, 1, 2)
        return self.merge(torch.cat([x, near, F.max_pool2d(near, 5, 1, 2)], 1))


def _doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


class Neck(nn.Module):
    """Meaning flows down to the fine maps; detail flows back up to the coarsest."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.fine = conv_norm(widths[0], NECK_WIDTH)
        self.middle = conv_norm(widths[1], NECK_WIDTH)
        self.coarse = conv_norm(widths[2], NECK_WIDTH)
        self.context = Context(widths[2])
        self.blend_middle = conv_norm(NECK_WIDTH, NECK_WIDTH, 3)
        self.blend_coarse = conv_norm(NECK_WIDTH, NECK_WIDTH, 3)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        top = self.coarse(coarse) + self.context(coarse)
        middle = self.blend_middle(self.middle(middle) + _doubled(top))
        top = top + self.blend_coarse(top + F.max_pool2d(middle, 2))
        return [self.fine(fine) + _doubled(middle), middle, top]


class Head(nn.Module):
    """All levels share the convolutions, so what is learnt at one scale serves the others."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(NECK_WIDTH, NECK_WIDTH, 3, padding=1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(NECK_WIDTH) for _ in STRIDES)
        self.boxes = nn.Conv2d(NECK_WIDTH, 4, 1)
        self.classes = nn.Conv2d(NECK_WIDTH, classes, 1)
        for layer, bias in ((self.boxes, 0.0), (self.classes, math.log(FIRST_SCORE))):
            nn.init.normal_(layer.weight, std=0.01)
            layer.bias = nn.Parameter(torch.full((layer.out_channels,), bias))

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        hidden = [norm(self.conv(x)).relu() for norm, x in zip(self.norms, maps, strict=True)]
        encodings, logits = (
            torch.cat([layer(x).permute(0, 2, 3, 1).flatten(1, 2) for x in hidden], 1)
            for layer in (self.boxes, self.classes)
        )
        return encodings, logits


class RawMaps(NamedTuple):
    # [N, anchors, 4]: (dy, dx, log h, log w) in units of the anchor's size.
    box_encodings: Tensor
    # [N, anchors, classes]
    class_scores: Tensor


class FMCSNet(nn.Module):
    """Takes pixels scaled to 0..1. Returns, for each row of `anchors`, a box and class scores."""

    anchors: Tensor

    def __init__(
        self,
        classes: int = 20,
        size: int = 320,
        scale: float = 0.5,
        pgconv: bool = True,
        shift_mlp: bool = True,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        if scale not in STAGE_WIDTHS:
            raise InputError(f"FMCSNet has no scale {scale!r}. Use 0.5 or 1.0.")
        if size < STRIDES[-1] or size % STRIDES[-1]:
            raise InputError(f"FMCSNet's size must be a multiple of 32, such as 320; got {size}.")
        self.backbone = Backbone(scale, pgconv, shift_mlp, drop_path)
        self.neck = Neck(STAGE_WIDTHS[scale])
        self.head = Head(classes)
        self.register_buffer("anchors", make_anchors(size, size), persistent=False)

    def forward(self, x: Tensor) -> RawMaps:
        encodings, logits = self.head(self.neck(*self.backbone(x)))
        return RawMaps(encodings, logits.sigmoid())
