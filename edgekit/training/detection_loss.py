"""A detector's loss: quality focal and GIoU, on the cells that a soft-label assigner picks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from edgekit.networks.fmcsnet import ANCHOR_STRIDES

BOX_WEIGHT = 2.0
OVERLAP_COST = 3.0
# An object gets as many cells as the sum of this many of its best overlaps.
CANDIDATES = 13
# Cells further than this many strides from an object's centre soon cost too much.
CENTRE_RADIUS = 3.0
TINY = 1e-7


def decode(encodings: Tensor, anchors: Tensor) -> Tensor:
    centres = anchors[:, :2] + encodings[..., :2] * anchors[:, 2:]
    halves = encodings[..., 2:].clamp(max=6).exp() * anchors[:, 2:] / 2
    return torch.cat([centres - halves, centres + halves], -1)


def _overlap(a: tuple[Tensor, ...], b: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    """The IoU and the union of boxes, each given as its four edges."""
    height = (a[2].minimum(b[2]) - a[0].maximum(b[0])).clamp(min=0)
    shared = height * (a[3].minimum(b[3]) - a[1].maximum(b[1])).clamp(min=0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared + TINY
    return shared / union, union


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    iou, union = _overlap(a.unbind(1), b.unbind(1))
    hull = (a[:, 2:].maximum(b[:, 2:]) - a[:, :2].minimum(b[:, :2])).prod(1) + TINY
    return iou - (hull - union) / hull


def _quality_focal(logits: Tensor, quality: Tensor) -> Tensor:
    entropy = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return entropy * (quality - logits.sigmoid()).square()


@torch.no_grad()
def assign(
    boxes: Tensor, logits: Tensor, anchors: Tensor, objects: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The object, the cell and the IoU of each match, as RTMDet's assigner would choose them."""
    images, classes = objects[:, 0].long(), objects[:, 1].long()
    top, left, bottom, right = truth = objects[:, 2:, None].unbind(1)
    iou, _ = _overlap(boxes.transpose(1, 2).contiguous()[images].unbind(1), truth)
    strides = anchors[:, 2] / ANCHOR_STRIDES
    down = (anchors[:, 0] - (top + bottom) / 2).abs()
    across = (anchors[:, 1] - (left + right) / 2).abs()
    # An object smaller than a cell may contain no cell's centre, and takes the nearest.
    reach = strides.min() / 2 + TINY
    inside = (down <= ((bottom - top) / 2).maximum(reach)) & (
        across <= ((right - left) / 2).maximum(reach)
    )
    cost = (
        _quality_focal(logits[images, :, classes], iou)
        - OVERLAP_COST * (iou + TINY).log()
        + (2.3 * (down.hypot(across) / strides - CENTRE_RADIUS).clamp(max=10)).exp()
    ).masked_fill(~inside, torch.inf)
    count = min(CANDIDATES, len(anchors))
    quota = (iou * inside).topk(count).values.sum(1, keepdim=True).floor().clamp(min=1)
    costs, cells = cost.topk(count, largest=False)
    owners, ranks = torch.where((torch.arange(count).to(quota) < quota) & costs.isfinite())
    costs, cells = costs[owners, ranks], cells[owners, ranks]
    # A cell that two objects want goes to the one that it costs less.
    slots = images[owners] * len(anchors) + cells
    least = costs.new_full((logits.shape[:2].numel(),), torch.inf)
    won = costs == least.scatter_reduce(0, slots, costs, "amin")[slots]
    return owners[won], cells[won], iou[owners[won], cells[won]]


def detection_loss(encodings: Tensor, logits: Tensor, anchors: Tensor, objects: Tensor) -> Tensor:
    """`objects` has a row of (image, class, normalised edges) for each object in the batch."""
    with torch.no_grad():
        owners, cells, iou = assign(decode(encodings, anchors), logits, anchors, objects)
    matched = objects[owners]
    images, classes = matched[:, 0].long(), matched[:, 1].long()
    quality = torch.zeros_like(logits).index_put_((images, cells, classes), iou)
    class_loss = _quality_focal(logits, quality).sum() / max(len(logits), len(owners))
    misses = 1 - generalised_iou(decode(encodings[images, cells], anchors[cells]), matched[:, 2:])
    return class_loss + BOX_WEIGHT * (misses * iou).sum() / iou.sum().clamp(min=1)
