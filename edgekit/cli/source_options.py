"""The options that describe a SOURCE, for every command that takes one."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from edgekit.errors import InputError
from edgekit.info import Resize

if TYPE_CHECKING:
    from edgekit.networks.source import SourceKeywords

Number = TypeVar("Number", int, float)

SOURCE_HELP = (
    "veloxnet, fmcsnet, a checkpoint, timm:NAME, torchvision:NAME, file.py:factory, a .pt2 or "
    "an .onnx."
)

SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
SourceOrFile = Annotated[
    str, typer.Argument(metavar="SOURCE_OR_FILE", help=f"An exported file, or {SOURCE_HELP}")
]
Weights = Annotated[
    Path | None, typer.Option("--weights", metavar="FILE", help="A state dict or safetensors file.")
]
InputShape = Annotated[
    list[str] | None,
    typer.Option("--input-shape", metavar="C,H,W", help="Repeat it for each of several inputs."),
]
Mean = Annotated[
    str | None, typer.Option("--mean", metavar="M,M,M", help="Of pixels scaled to 0..1.")
]
Std = Annotated[str | None, typer.Option("--std", metavar="S,S,S", help="Goes with --mean.")]
Labels = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="Class names, one a line.")
]
ResizeRule = Annotated[
    Resize | None, typer.Option("--resize", help="How a photo is fitted to the input.")
]
TaskName = Annotated[
    Literal["classify", "segment", "raw"] | None,
    typer.Option("--task", help="What the output means. A classifier returns probabilities."),
]


def source_keywords(
    weights: Weights,
    input_shape: InputShape,
    mean: Mean,
    std: Std,
    labels: Labels,
    resize: ResizeRule,
    task: TaskName,
) -> "SourceKeywords":
    """The options as the Python API's keyword arguments."""
    shapes = [parse_numbers(text, int, "--input-shape", "3,224,224") for text in input_shape or []]
    return {
        "weights": weights,
        "input_shape": shapes or None,
        "mean": None if mean is None else parse_numbers(mean, float, "--mean", "0.485,0.456,0.406"),
        "std": None if std is None else parse_numbers(std, float, "--std", "0.229,0.224,0.225"),
        "labels": labels,
        "resize": resize,
        "task": task,
    }


def parse_numbers(
    text: str, kind: Callable[[str], Number], option: str, example: str
) -> list[Number]:
    try:
        return [kind(part) for part in re.split(r"[,xX\s]+", text.strip("()[] "))]
    except ValueError as error:
        raise InputError(f"Cannot read {option} {text!r}. Write it like {example}.") from error
