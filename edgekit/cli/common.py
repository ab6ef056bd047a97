"""Options and output that every command shares."""

import dataclasses
import json
import os
import sys
from pathlib import PurePath
from typing import Annotated, Any

import typer

from edgekit.noise import VERBOSE_VARIABLE


def _set_verbose(verbose: bool) -> bool:
    if verbose:
        os.environ[VERBOSE_VARIABLE] = "1"
    return verbose


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Verbose = Annotated[
    bool,
    typer.Option("--verbose", help="Show libraries' logs and tracebacks.", callback=_set_verbose),
]


def show(*renderables: Any) -> None:
    """Print results. Text stays text: a label such as "[bold]" is not read as markup."""
    from rich.console import Console

    # Commands run with sys.stdout pointing at stderr, in case a user's model prints.
    out = sys.__stdout__
    width = None if out and out.isatty() else 200
    console = Console(file=out, markup=False, highlight=False, emoji=False, width=width)
    for renderable in renderables:
        console.print(renderable, soft_wrap=isinstance(renderable, str))


def table(*columns: str, text_columns: int = 1) -> Any:
    """An empty table whose first `text_columns` are left-aligned; the rest hold numbers."""
    from rich import box
    from rich.table import Table

    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        result.add_column(
            column, justify="left" if index < text_columns else "right", overflow="fold"
        )
    return result


def show_json(result: Any) -> None:
    print(json.dumps(result, default=_plain, indent=1), file=sys.__stdout__)


def _plain(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist()
