"""Learning from a pretrained teacher's feature maps and from its opinion of each crop."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.training.teacher import Teacher

FEATURE_WEIGHT = 3.0
TEMPERATURE = 2.0
PROJECTION_WIDTH = 384


class Distiller(nn.Module):
    """The teacher stays frozen. A linear probe on it learns the classes beside the student."""

    def __init__(self, teacher: str, student_width: int, classes: int) -> None:
        super().__init__()
        self.teacher = Teacher(teacher, maps=2)
        widths = [found.shape[1] for found in self.teacher(torch.zeros(1, 3, 1, 1))]
        self.whiten = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in widths)
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(student_width),
                nn.Linear(student_width, PROJECTION_WIDTH),
                nn.GELU(),
                nn.Linear(PROJECTION_WIDTH, width),
            )
            for width in widths
        )
        self.probe = nn.Sequential(nn.Dropout(0.2), nn.Linear(sum(widths), classes))

    def forward(self, images: Tensor, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """`images` are scaled to 0..1; `features` and `logits` are the student's."""
        maps = self.teacher(images, 32 * math.ceil(images.shape[-1] / 32))
        targets = [whiten(found) for whiten, found in zip(self.whiten, maps, strict=True)]
        loss = logits.new_zeros((), dtype=torch.float32)
        for projection, target in zip(self.projections, targets, strict=True):
            pooled = F.adaptive_avg_pool2d(features, target.shape[-1]).permute(0, 2, 3, 1)
            likeness = F.cosine_similarity(projection(pooled), target.permute(0, 2, 3, 1), dim=-1)
            loss = loss + FEATURE_WEIGHT * (1 - likeness.mean())
        opinion = self.probe(torch.cat([target.mean((2, 3)) for target in targets], 1)).float()
        soft_labels = (opinion.detach() / TEMPERATURE).softmax(1)
        imitation = F.kl_div(
            (logits.float() / TEMPERATURE).log_softmax(1), soft_labels, reduction="batchmean"
        )
        return loss + F.cross_entropy(opinion, labels) + TEMPERATURE * imitation
