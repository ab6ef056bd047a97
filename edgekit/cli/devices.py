"""edgekit devices"""

from typing import Annotated

import typer

from edgekit.cli.common import Json, Verbose, show, show_json, table
from edgekit.errors import CheckError

Python = Annotated[
    str,
    typer.Option(metavar="PATH", help="The Python on ssh boards, such as edge/bin/python."),
]


def devices(
    addresses: Annotated[
        list[str] | None,
        typer.Argument(help="Devices to check, such as ssh://pi@host. Default: cpu and phones."),
    ] = None,
    device: Annotated[
        list[str] | None, typer.Option(help="The same, written as for bench.")
    ] = None,
    python: Python = "python3",
    timeout: Annotated[float, typer.Option(metavar="S", help="Give up on a device after.")] = 20.0,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """List the devices that are reachable and ready to bench."""
    from edgekit.pipeline import devices as pipeline

    named = [*(addresses or ()), *(device or ())]
    found = pipeline.devices(named, python=python, timeout=timeout)
    if json:
        show_json(found)
    else:
        grid = table("Device", "Ready", "Machine", "Runtimes", text_columns=4)
        for status in found:
            about = status.machine
            machine = (
                f"{about.cpu}, {about.architecture}{', emulated' * about.emulated}"
                if about
                else "-"
            )
            runtimes = ", ".join(status.runtimes.values()) or "-"
            grid.add_row(status.name, "yes" if status.ready else "no", machine, runtimes)
        show(grid, *(f"{status.name}: {text}" for status in found for text in status.problems))
    if unready := [status.name for status in found if named and not status.ready]:
        raise CheckError(f"Not ready: {', '.join(unready)}")
