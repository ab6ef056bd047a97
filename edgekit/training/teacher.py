"""A frozen pretrained network whose feature maps a student learns."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgekit.errors import InputError
from edgekit.networks.architectures import load_named
from edgekit.networks.source import SourceOptions

USUAL_SIDE = 224


class Teacher(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, source: str, maps: int) -> None:
        super().__init__()
        model: Any = source.startswith("timm:") and load_named(source, SourceOptions()).model
        if not hasattr(model, "forward_intermediates"):
            raise InputError(
                f"{source} cannot teach. Try timm:convnext_atto.d2_in1k or "
                "timm:vit_small_patch14_dinov2.lvd142m."
            )
        config, self._maps, self._fixed_size = model.pretrained_cfg, maps, None
        if hasattr(model, "set_input_size"):
            self._fixed_size = (USUAL_SIDE, USUAL_SIDE)
            model.set_input_size(self._fixed_size)
        elif config.get("fixed_input_size"):
            self._fixed_size = tuple(config["input_size"][1:])
        self.model = model.requires_grad_(False)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name]).view(-1, 1, 1))

    @torch.no_grad()
    def forward(self, images: Tensor, side: int = USUAL_SIDE) -> list[Tensor]:
        """The last maps of images scaled to 0..1, seen at `side` if the network allows it."""
        size = self._fixed_size or (side, side)
        seen = F.interpolate(images, size, mode="bilinear", antialias=size[0] < images.shape[2])
        maps = self.model.eval().forward_intermediates(
            (seen - self.mean) / self.std, indices=self._maps, norm=True, intermediates_only=True
        )
        return [found.float() for found in maps]
