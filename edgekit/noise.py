"""Keeping libraries' warnings and logs, native ones too, away from the user."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

VERBOSE_VARIABLE = "EDGEKIT_VERBOSE"


@contextmanager
def hushed() -> Iterator[None]:
    """Drop everything that libraries log. What Python code writes to sys.stderr still shows."""
    if os.environ.get(VERBOSE_VARIABLE):
        yield
        return
    sys.stderr.flush()
    level = logging.root.manager.disable
    encoding = sys.stderr.encoding
    with (
        open(os.dup(2), "w", buffering=1, encoding=encoding, errors="backslashreplace") as kept,
        open(os.devnull, "w") as nowhere,
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(kept if sys.stderr is sys.__stderr__ else sys.stderr),
    ):
        logging.disable(logging.CRITICAL)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
            logging.disable(level)
