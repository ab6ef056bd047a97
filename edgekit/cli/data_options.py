"""The options that name a labelled data set."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path,
    typer.Option(
        "--data",
        metavar="DIR",
        help="A folder of class folders, a CSV of paths and labels, or a detector's annotations.",
    ),
]
Images = Annotated[
    Path | None,
    typer.Option("--images", metavar="DIR", help="Where the photos that --data lists are."),
]
