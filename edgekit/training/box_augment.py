"""Random scenes for a detector: zoomed, shifted and mirrored photos, alone or four together."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from edgekit.data.detections import Floats
from edgekit.data.images import Pixels

# A cut object is still a target if this much of it shows, and it is this many pixels across.
LEAST_VISIBLE = 0.25
LEAST_SIDE = 3
STRETCH = 0.2

# (top, left, bottom, right) in the scene's pixels.
Region = tuple[int, int, int, int]


@dataclass(frozen=True)
class Tile:
    """A photo scaled to `height` x `width` with its corner at `top`, `left`, seen in `region`."""

    region: Region
    top: int
    left: int
    height: int
    width: int
    mirrored: bool

    @classmethod
    def random(
        cls, region: Region, side: int, zooms: tuple[float, float], rng: np.random.Generator
    ) -> "Tile":
        zoom = math.exp(rng.uniform(*np.log(zooms)))
        stretch = math.exp(rng.uniform(-STRETCH, STRETCH)) if zooms[0] < zooms[1] else 1
        height, width = round(side * zoom * stretch), round(side * zoom / stretch)
        top = round(region[0] + rng.random() * (region[2] - region[0] - height))
        left = round(region[1] + rng.random() * (region[3] - region[1] - width))
        return cls(region, top, left, height, width, rng.random() < 0.5)

    @property
    def _shown(self) -> Region:
        top, left, bottom, right = self.region
        bottom, right = min(bottom, self.top + self.height), min(right, self.left + self.width)
        return max(top, self.top), max(left, self.left), bottom, right

    def paint(self, photo: Pixels, scene: Pixels) -> None:
        scaled = cv2.resize(photo, (self.width, self.height))
        scaled = cv2.flip(scaled, 1) if self.mirrored else scaled
        top, left, bottom, right = self._shown
        scene[top:bottom, left:right] = scaled[
            top - self.top : bottom - self.top, left - self.left : right - self.left
        ]

    def place(self, objects: Floats) -> Floats:
        """Rows of (class, normalised edges) as rows of (class, edges in the scene's pixels)."""
        edges = objects[:, 1:].astype(float)
        if self.mirrored:
            edges = edges[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
        whole = edges * ([self.height, self.width] * 2) + [self.top, self.left] * 2
        cut = whole.clip(self._shown[:2] * 2, self._shown[2:] * 2)
        sides, whole_sides = cut[:, 2:] - cut[:, :2], whole[:, 2:] - whole[:, :2]
        kept = (sides.min(1) >= LEAST_SIDE) & (sides.prod(1) >= LEAST_VISIBLE * whole_sides.prod(1))
        return np.hstack([objects[:, :1], cut])[kept].astype(np.float32)

    def paint_map(self, features: Tensor, scene_map: Tensor, stride: int) -> None:
        """Paint a photo's [h, w, C] features into the cells of the scene's [H, W, C] map."""
        top, left, bottom, right = (math.ceil(edge / stride - 0.5) for edge in self._shown)
        rows = ((np.arange(top, bottom) + 0.5) * stride - self.top) / self.height
        columns = ((np.arange(left, right) + 0.5) * stride - self.left) / self.width
        down = _linear_weights(rows, features.shape[0])
        across = _linear_weights(1 - columns if self.mirrored else columns, features.shape[1])
        scene_map[top:bottom, left:right] = across @ torch.tensordot(down, features, 1)


def _linear_weights(positions: np.ndarray, cells: int) -> Tensor:
    """The matrix that interpolates a row of cells at `positions`, which run from 0 to 1."""
    centres = (positions * cells - 0.5).clip(0, cells - 1)[:, None]
    return torch.from_numpy(np.maximum(0, 1 - abs(centres - np.arange(cells)))).float()


def mosaic_regions(side: int, rng: np.random.Generator) -> list[Region]:
    row, column = (round(share * side) for share in rng.uniform(0.3, 0.7, 2))
    return [
        (top, left, bottom, right)
        for top, bottom in ((0, row), (row, side))
        for left, right in ((0, column), (column, side))
    ]
