"""`edgekit export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from edgekit.cli import box_options as boxes
from edgekit.cli import source_options as options
from edgekit.cli.common import Json, Verbose, show_json
from edgekit.cli.data_options import Images
from edgekit.cli.export_summary import summarise


def export(
    source: options.SourceArgument,
    int8: Annotated[bool, typer.Option("--int8", help="Write INT8 files too.")] = False,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Photos to calibrate and judge INT8 on.")
    ] = None,
    images: Images = None,
    max_drop: Annotated[
        float, typer.Option(metavar="POINTS", help="The most accuracy that INT8 may lose.")
    ] = 1.0,
    integer_only: Annotated[
        bool, typer.Option("--integer-only", help="An INT8 .tflite with no float operator.")
    ] = False,
    layers: Annotated[
        bool, typer.Option("--layers", help="List and plot each INT8 layer's error and time.")
    ] = False,
    format: Annotated[
        Literal["tflite", "onnx"] | None, typer.Option(help="Write one format instead of both.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path("exports"),
    name: Annotated[
        str | None, typer.Option(help="The files' name; the model's by default.")
    ] = None,
    min_score: boxes.MinScore = None,
    max_overlap: boxes.MaxOverlap = None,
    max_boxes: boxes.MaxBoxes = None,
    weights: options.Weights = None,
    input_shape: options.InputShape = None,
    mean: options.Mean = None,
    std: options.Std = None,
    labels: options.Labels = None,
    resize: options.ResizeRule = None,
    task: options.TaskName = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write a model as .tflite and .onnx, each checked against PyTorch."""
    import edgekit

    result = edgekit.export(
        source,
        int8=int8,
        data=data,
        images=images,
        max_drop=max_drop,
        integer_only=integer_only,
        layers=layers,
        format=format,
        out=out,
        name=name,
        min_score=min_score,
        max_overlap=max_overlap,
        max_boxes=max_boxes,
        **options.source_keywords(weights, input_shape, mean, std, labels, resize, task),
    )
    if as_json:
        show_json(result)
    else:
        summarise(result)
