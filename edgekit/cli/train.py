import json as jsonlib
import os
import shlex
import subprocess
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from edgekit.cli.common import Json, Verbose, show, show_json
from edgekit.cli.data_options import Data, Images
from edgekit.cli.source_options import Weights
from edgekit.errors import InputError


def train(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="veloxnet, fmcsnet, timm:NAME, torchvision:NAME or a checkpoint."
        ),
    ],
    data: Data,
    images: Images = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. [default: runs/NAME]")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="[default: the recipe's]")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Images a step, in each process.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The schedule's peak.")] = None,
    size: Annotated[int | None, typer.Option(help="The input's side, in pixels.")] = None,
    recipe: Annotated[
        Literal["default", "paper"],
        typer.Option(help="paper is the model's published procedure, from scratch."),
    ] = "default",
    scratch: Annotated[
        bool, typer.Option("--scratch", help="Start from random weights instead of fine-tuning.")
    ] = False,
    teacher: Annotated[
        str | None, typer.Option(metavar="timm:NAME", help="A pretrained model to learn from.")
    ] = None,
    weights: Weights = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a built-in model, as in gate=none or width=96. Trains from scratch.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the split, the start and the batches.")] = 0,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train a model on your photos. Repeat the command to resume it."""
    options = dict(map(_setting, settings or []))
    from edgekit.pipeline.train import train
    from edgekit.training.devices import is_leader

    result = train(
        model,
        data,
        out=out,
        images=images,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        size=size,
        recipe=recipe,
        scratch=scratch,
        teacher=teacher,
        weights=weights,
        options=options,
        seed=seed,
    )
    if not is_leader():
        return None
    if json:
        return show_json(result)
    inputs = [result.checkpoint, "--data", data, *(["--images", images] if images else [])]
    show(
        f"Best validation {result.score_name}: {result.score:.1f}, in epoch {result.best_epoch}.",
        f"Checkpoint: {result.checkpoint}",
        f"Pictures: {', '.join(map(str, result.pictures))}",
        *([f"It inherits its starting weights' terms: {result.terms}"] if result.terms else []),
        "\nScore it, then export it:",
        _command("eval", *inputs),
        _command("export", *inputs, "--int8"),
    )


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.lower().partition("="))
    if not equals:
        raise InputError(f"Cannot read --set {text!r}. Write it like gate=none.")
    try:
        return key.replace("-", "_"), jsonlib.loads(value)
    except ValueError:
        return key.replace("-", "_"), value


def _command(*arguments: object) -> str:
    quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "  " + quote(["edgekit", *map(str, arguments)])
