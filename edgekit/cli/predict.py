from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli import source_options as about
from edgekit.cli.common import Json, Verbose, show, show_json


def predict(
    source: about.SourceOrFile,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Photos, folders of them, or videos.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Draw the answers into this folder."),
    ] = None,
    top: Annotated[int, typer.Option(help="How many classes a classifier lists.")] = 5,
    min_score: Annotated[float, typer.Option(help="The least score of a detector's box.")] = 0.35,
    features: Annotated[
        bool, typer.Option("--features", help="Draw each stage's feature maps.")
    ] = False,
    weights: about.Weights = None,
    input_shape: about.InputShape = None,
    mean: about.Mean = None,
    std: about.Std = None,
    labels: about.Labels = None,
    resize: about.ResizeRule = None,
    task: about.TaskName = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Run a model on photos."""
    keywords = about.source_keywords(weights, input_shape, mean, std, labels, resize, task)
    from edgekit.pipeline.predict import predict

    predictions = predict(
        source, images, out=out, top=top, min_score=min_score, features=features, **keywords
    )
    if json:
        return show_json(predictions)
    lines = []
    for prediction in predictions:
        lines.append(str(prediction.image))
        for found in prediction.findings:
            box = f"  at {', '.join(f'{edge:.0f}' for edge in found.box)}" if found.box else ""
            lines.append(f"  {found.score:6.1%}  {found.label}{box}")
        for output in prediction.outputs:
            lines.append(f"  {list(output.shape)} from {output.min:.4g} to {output.max:.4g}")
        lines += [f"  wrote {file}" for file in prediction.files]
    show("\n".join(lines))
