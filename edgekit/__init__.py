"""Take a PyTorch vision model to a small CPU. Each command is a function of the same name."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgekit.errors import CheckError, EdgekitError, InputError

if TYPE_CHECKING:
    from edgekit.pipeline.bench import bench as bench
    from edgekit.pipeline.compare import compare as compare
    from edgekit.pipeline.devices import devices as devices
    from edgekit.pipeline.evaluate import eval as eval
    from edgekit.pipeline.export import export as export
    from edgekit.pipeline.inspect import inspect as inspect
    from edgekit.pipeline.models import models as models
    from edgekit.pipeline.predict import predict as predict
    from edgekit.pipeline.train import train as train

# ONNX Runtime reads this when it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, because torch takes seconds to load and many commands never need it.
_HOMES = {
    "bench": "pipeline.bench",
    "compare": "pipeline.compare",
    "devices": "pipeline.devices",
    "eval": "pipeline.evaluate",
    "export": "pipeline.export",
    "inspect": "pipeline.inspect",
    "models": "pipeline.models",
    "predict": "pipeline.predict",
    "train": "pipeline.train",
}

__all__ = ["CheckError", "EdgekitError", "InputError"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgekit' has no attribute {name!r}")
    return getattr(import_module(f"edgekit.{_HOMES[name]}"), name)
