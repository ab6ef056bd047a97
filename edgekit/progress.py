"""Progress and notes, on stderr so that stdout holds only results."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a progress bar that shows on a terminal and vanishes when done."""
    with Progress(
        console=stderr, transient=True, redirect_stdout=False, disable=not stderr.is_terminal
    ) as progress:
        yield from progress.track(items, total=total, description=description)


def note(message: str) -> None:
    stderr.print(message)
