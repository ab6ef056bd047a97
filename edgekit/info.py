"""What a checkpoint or an exported file says about itself, besides its weights."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from edgekit.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "edgekit"

Task = Literal["classify", "detect", "segment", "raw"]
Resize = Literal["stretch", "crop", "letterbox"]
# "linear" samples four pixels, as MediaPipe does. The others filter first, as Pillow does.
Interpolation = Literal["linear", "bilinear", "bicubic"]


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes the model's input. `mean` and `std` apply to pixels scaled to 0..1."""

    channels: int
    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: Resize = "stretch"
    crop_fraction: float = 1.0
    interpolation: Interpolation = "linear"


@dataclass(frozen=True)
class SeenImages:
    """Fingerprints of the images that training used, as runs of hexadecimal digits."""

    train: str = ""
    val: str = ""
    complete: bool = True


@dataclass(frozen=True)
class ModelInfo:
    name: str
    task: Task
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = ()
    # Other names of each label that a class folder may go by, such as ImageNet's synsets.
    label_aliases: tuple[str, ...] = ()
    weights_hash: str = ""
    terms: str = ""
    seen: SeenImages = SeenImages()
    # A checkpoint's architecture and recipe; an exported file's precision and limits.
    details: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes, origin: object) -> "ModelInfo":
        try:
            fields = json.loads(text)
            if fields.pop("format_version") > FORMAT_VERSION:
                raise InputError(f"{origin} was written by a newer edgekit. Upgrade edgekit.")
            if fields["preprocessing"]:
                fields["preprocessing"] = Preprocessing(**_with_tuples(fields["preprocessing"]))
            fields["seen"] = SeenImages(**fields["seen"])
            return cls(**_with_tuples(fields))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{origin} has damaged metadata. Make the file again.") from error


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
