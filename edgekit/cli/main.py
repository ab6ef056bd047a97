"""The `edgekit` command. Modules here import the pipeline only when their command runs."""

import functools
import io
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import typer

from edgekit.cli.bench import bench
from edgekit.cli.compare import compare
from edgekit.cli.devices import devices
from edgekit.cli.evaluate import eval
from edgekit.cli.export import export
from edgekit.cli.inspect import inspect
from edgekit.cli.models import models
from edgekit.cli.predict import predict
from edgekit.cli.train import train
from edgekit.errors import EdgekitError
from edgekit.noise import VERBOSE_VARIABLE, hushed

COMMANDS: list[Callable[..., None]] = [
    models,
    train,
    export,
    eval,
    predict,
    inspect,
    bench,
    compare,
    devices,
]


def _quiet(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        with hushed(), redirect_stdout(sys.stderr):
            command(**options)

    return run


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def edgekit() -> None:
        """Take a PyTorch vision model to a small CPU."""

    for command in COMMANDS:
        app.command()(_quiet(command))
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label's accents must not crash a terminal or a pipe that cannot encode them.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="edgekit")
    except (EdgekitError, OSError) as error:
        if os.environ.get(VERBOSE_VARIABLE):
            import traceback

            traceback.print_exc()
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, EdgekitError) else 2)
    except ModuleNotFoundError as error:
        # The bench-only image leaves out most dependencies.
        print(f"Error: This needs {error.name}. Install edgekit in full.", file=sys.stderr)
        sys.exit(2)
