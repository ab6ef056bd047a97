"""Spotting exported files that an export of newer weights did not replace."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edgekit.errors import InputError
from edgekit.info import ModelInfo
from edgekit.runtimes.contents import read_contents


def find_leftovers(paths: Sequence[Path]) -> list[Path]:
    """The files whose weights differ from those of the newest file of the same model name.

    Other tools' files, and damaged files, are never leftovers.
    """
    infos: dict[Path, ModelInfo] = {}
    for path in paths:
        with suppress(InputError):
            if info := read_contents(path).info:
                infos[path] = info
    oldest_first = sorted(infos, key=lambda path: path.stat().st_mtime_ns)
    newest_hash = {infos[path].name: infos[path].weights_hash for path in oldest_first}
    return [path for path, info in infos.items() if info.weights_hash != newest_hash[info.name]]
