"""edgekit compare"""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.common import Json, Verbose, show, show_json, table


def compare(
    before: Annotated[Path, typer.Argument(help="What `edgekit bench --json` printed earlier.")],
    after: Annotated[Path, typer.Argument(help="What it prints now.")],
    tolerance: Annotated[
        float, typer.Option(metavar="PERCENT", help="The least change that is not noise.")
    ] = 5.0,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Say what got slower between two benchmarks."""
    from edgekit.device_bench.units import figure
    from edgekit.pipeline import compare as pipeline

    result = pipeline.compare(before, after, tolerance)
    if json:
        show_json(result)
    else:
        headings = ("Threads", "Before\nms", "After\nms", "Change", "Noise", "Verdict")
        grid = table("File", "Device", *headings, text_columns=2)
        grid.collapse_padding = True
        for row in result.changes:
            grid.add_row(
                row.file,
                row.device,
                str(row.threads),
                figure(row.before_ms),
                figure(row.after_ms),
                "-" if row.change is None else f"{row.change:+.1%}",
                f"{row.noise:.1%}",
                row.outcome,
            )
        show(grid, *result.notes)
    result.check()
