"""What a checkpoint says about itself. Reading it needs no torch."""

import math
from pathlib import Path

import safetensors

from edgekit.info import METADATA_KEY, ModelInfo

# The checkpoint in a training run's folder.
BEST_NAME = "best.safetensors"
NORM_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def read_header(path: Path) -> tuple[ModelInfo, int] | None:
    """A checkpoint's record and its parameter count; None for any other file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = (file.metadata() or {}).get(METADATA_KEY)
            names = file.keys()
            shapes = [
                file.get_slice(n).get_shape() for n in names if not n.endswith(NORM_STATISTICS)
            ]
    except (OSError, safetensors.SafetensorError):
        return None
    return (ModelInfo.from_json(record, path), sum(map(math.prod, shapes))) if record else None


def checkpoint_in(path: Path) -> Path:
    """A run's folder stands for its checkpoint."""
    return path / BEST_NAME if (path / BEST_NAME).is_file() else path
