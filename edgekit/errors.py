"""The errors that users see as one message instead of a traceback."""

from collections.abc import Sequence


class EdgekitError(Exception):
    """An expected failure. Its text names the cause and the way out."""

    exit_code = 2


class InputError(EdgekitError):
    """A file, folder, model or option cannot be used."""


class CheckError(EdgekitError):
    """The input was usable, but a result failed a check or missed a budget."""

    exit_code = 1


def first_line(error: BaseException) -> str:
    """The gist of a library's error, fit to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def some_of(names: Sequence[object], most: int = 8) -> str:
    """A list that stays short enough for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest
