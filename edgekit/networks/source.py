"""A model from any source, in the one form that the rest of edgekit takes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.files import StrPath
from edgekit.info import ModelInfo, Resize, Task

if TYPE_CHECKING:
    import onnx
    from torch import nn
    from torch.export import ExportedProgram


@dataclass(frozen=True)
class SourceOptions:
    """What the user states about a source. Each overrides what the source itself says."""

    weights: StrPath | None = None
    # (C, H, W) of each input, without the batch.
    input_shapes: tuple[tuple[int, ...], ...] = ()
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    labels: StrPath | tuple[str, ...] | None = None
    resize: Resize | None = None
    task: Task | None = None


@dataclass
class Source:
    # A module is in eval mode, on the CPU, and never the caller's own object.
    model: "nn.Module | ExportedProgram | onnx.ModelProto"
    info: ModelInfo
    # With the batch. Inputs are float32; an image is NCHW and already normalised.
    input_shapes: tuple[tuple[int, ...], ...]
    # Where the weights came from, for the summary: "shipped weights", a file's name, ...
    weights_origin: str
    # The files that it was read from, which no command may overwrite.
    files: list[Path] = field(default_factory=list)
    # Images that ship beside the weights, to calibrate INT8 when the user gives none.
    calibration: Path | None = None
