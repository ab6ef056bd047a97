"""The limits on the boxes that an exported detector returns."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from edgekit.data.detections import Limits

MinScore = Annotated[
    float | None, typer.Option(help="A detector drops boxes below this score. [default: 0.05]")
]
MaxOverlap = Annotated[
    float | None,
    typer.Option(help="The IoU past which a box suppresses a worse one. [default: 0.5]"),
]
MaxBoxes = Annotated[
    int | None, typer.Option(help="The most boxes that a detector returns. [default: 100]")
]


def summary(limits: "Limits") -> list[str]:
    return [
        "Boxes    ymin, xmin, ymax, xmax as shares of the input; `count` rows, best first",
        f"Limits   score {limits.min_score:g} or more, overlap within a class up to "
        f"{limits.max_overlap:g}, {limits.max_boxes} boxes (--task raw gives the maps instead)",
    ]
