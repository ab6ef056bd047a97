"""A pretrained teacher's view of each photo, computed once and then cropped along with it."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgekit.data.image_cache import ImageCache
from edgekit.progress import track
from edgekit.training.devices import autocast, best_device
from edgekit.training.teacher import Teacher

MAP_SIDE = 16
MAP_WIDTH = 128
BATCH = 8
# The principal components come from this many photos.
SAMPLE = 256


def _batches(indices: list[int]) -> list[list[int]]:
    return [indices[start : start + BATCH] for start in range(0, len(indices), BATCH)]


class TeacherMaps:
    """`maps[i]` is the teacher's last map of photo `indices[i]`, with its channels last."""

    def __init__(self, teacher: str, cache: ImageCache, indices: list[int], file: Path) -> None:
        self._file = file
        device = best_device()
        extract = Teacher(teacher, maps=1).to(device)

        def features(batch: list[int]) -> Tensor:
            pixels = torch.from_numpy(np.stack([cache[i] for i in batch])).to(device)
            with autocast(device):
                [maps] = extract(pixels.permute(0, 3, 1, 2) / 255)
            return F.interpolate(maps, MAP_SIDE, mode="bilinear").permute(0, 2, 3, 1).cpu()

        sample = indices[:: max(1, len(indices) // SAMPLE)]
        rows = torch.cat([features(batch) for batch in _batches(sample)]).flatten(0, 2)
        mean = rows.mean(0)
        variances, directions = torch.linalg.eigh(rows.T.cov())
        # A teacher narrower than MAP_WIDTH is filled with zeros.
        basis = F.pad(directions / variances[-1].sqrt(), (MAP_WIDTH, 0))[:, -MAP_WIDTH:]
        with file.open("wb") as store:
            for batch in track(_batches(indices), "Asking the teacher"):
                store.write(((features(batch) - mean) @ basis).half().numpy().data)

    def __getitem__(self, index: int) -> Tensor:
        size = MAP_SIDE**2 * MAP_WIDTH
        values = np.fromfile(self._file, np.float16, size, offset=2 * index * size)
        return torch.from_numpy(values).view(MAP_SIDE, MAP_SIDE, -1).float()
