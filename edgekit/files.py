"""Writing files so that a failure or Ctrl-C never leaves half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgekit.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def staging_folder(target: Path) -> Iterator[Path]:
    """A hidden folder inside `target`, so that renaming out of it is atomic."""
    try:
        target.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".edgekit-", dir=target))
    except OSError as error:
        raise unwritable(target, error) from error
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_atomically(path: Path, content: bytes) -> None:
    with staging_folder(path.parent) as staging:
        try:
            with (staging / path.name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            (staging / path.name).replace(path)
        except OSError as error:
            raise unwritable(path, error) from error


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    sources = {path.resolve() for path in inputs}
    for output in outputs:
        if output.resolve() in sources:
            raise InputError(f"Writing {output} would overwrite an input. Choose another --out.")


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path}: {error.strerror}. Choose another place.")
