"""A model from any source, in the one form that the rest of edgekit takes."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast, get_args

from edgekit.errors import InputError
from edgekit.files import StrPath
from edgekit.info import ModelInfo, Resize, Task
from edgekit.networks.limits import check_input_shapes

if TYPE_CHECKING:
    import onnx
    from torch import nn
    from torch.export import ExportedProgram


class SourceKeywords(TypedDict, total=False):
    """The keyword arguments of every function that takes a source."""

    weights: StrPath | None
    # (C, H, W), or one shape for each of several inputs.
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    # A file with one name a line, or the names.
    labels: StrPath | Sequence[str] | None
    resize: Resize | None
    task: Task | None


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

    def __post_init__(self) -> None:
        check_input_shapes(self.input_shapes)
        if not all(map(math.isfinite, self.mean or ())):
            raise InputError("--mean must be finite. Give it for pixels scaled to 0..1.")
        if not all(0 < value < math.inf for value in self.std or ()):
            raise InputError("--std must be above 0. For no normalisation, use --mean 0 --std 1.")
        for name, value, kind in (("resize", self.resize, Resize), ("task", self.task, Task)):
            if value and value not in get_args(kind):
                raise InputError(f"There is no {name} {value!r}. Use {', '.join(get_args(kind))}.")

    @property
    def files(self) -> list[Path]:
        return [Path(p) for p in (self.weights, self.labels) if isinstance(p, str | os.PathLike)]

    @classmethod
    def of(cls, **keywords: Unpack[SourceKeywords]) -> "SourceOptions":
        fields: dict[str, Any] = {k: v for k, v in keywords.items() if v is not None}
        if shapes := fields.pop("input_shape", None):
            several = shapes if isinstance(shapes[0], Sequence) else [shapes]
            fields["input_shapes"] = tuple(map(_without_batch, several))
        for key in fields.keys() & {"mean", "std"}:
            values = fields[key] if hasattr(fields[key], "__len__") else [fields[key]]
            fields[key] = tuple(map(float, values))
        if not isinstance(fields.get("labels", ""), str | os.PathLike):
            fields["labels"] = tuple(fields["labels"])
        return cls(**fields)


def _without_batch(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, shape[1:] if len(shape) == 4 and shape[0] == 1 else shape))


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

    @property
    def anchors(self) -> Any:
        """A detector's, as an array [A, 4]."""
        return cast("nn.Module", self.model).get_buffer("anchors").numpy()
