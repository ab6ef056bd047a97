"""`edgekit export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgekit.cli import box_options as boxes
from edgekit.cli import source_options as options
from edgekit.cli.common import Json, Verbose, show, show_json, table
from edgekit.errors import some_of

if TYPE_CHECKING:
    from edgekit.pipeline.export import Export


def export(
    source: options.SourceArgument,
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
        _summarise(result)


def _summarise(result: "Export") -> None:
    show(f"Model    {result.name} ({result.task})")
    show(f"Weights  {result.weights} ({result.weights_hash})")
    if result.labels:
        show(f"Classes  {len(result.labels)}: {some_of(result.labels)}")
    for title, tensors in (("Input", result.inputs), ("Output", result.outputs)):
        show(*(f"{title:9}{t.name}: {t.dtype} {list(t.shape)}" for t in tensors))
    if result.limits:
        show(*boxes.summary(result.limits))
    if result.terms:
        show(f"Terms    {result.terms}")
    files = table("File", "Size", "Error", "Latency", "Needs")
    for file in result.files:
        size, latency = f"{file.size_bytes / 1e6:.2f} MB", f"{file.latency_ms:.2f} ms"
        files.add_row(str(file.path), size, f"{file.error:.1e}", latency, file.oldest_runtime)
    show("", files, "")
    for path in result.leftovers:
        show(f"{path} is left over from other weights. Export it again, or delete it.")
