"""`edgekit models`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgekit.errors import InputError
from edgekit.files import StrPath
from edgekit.info import ModelInfo, Task
from edgekit.networks.checkpoint_header import BEST_NAME, read_header
from edgekit.networks.registry import BUILT_IN
from edgekit.runtimes.contents import read_contents
from edgekit.runtimes.session import is_model_file

Kind = Literal["built-in", "checkpoint", "export"]


@dataclass(frozen=True)
class ModelEntry:
    # What the other commands take.
    source: str
    kind: Kind
    task: Task
    # (C, H, W); None for a file that does not take photos.
    input_shape: tuple[int, ...] | None
    parameters: int | None
    labels: tuple[str, ...]
    weights_hash: str
    terms: str
    summary: str


def models(runs: StrPath = "runs", exports: StrPath = "exports") -> list[ModelEntry]:
    """The built-in models, the checkpoints under `runs`, and edgekit's files in `exports`."""
    entries = []
    for model in BUILT_IN.values():
        if header := read_header(model.weights):
            entries.append(_entry(model.name, "built-in", *header, model.summary))
    for path in sorted(Path(runs).glob(f"*/{BEST_NAME}")):
        if header := read_header(path):
            entries.append(_entry(str(path), "checkpoint", *header, header[0].name))
    return [*entries, *_exports(Path(exports))]


def _exports(folder: Path) -> Iterator[ModelEntry]:
    for path in filter(is_model_file, sorted(folder.glob("*"))):
        with suppress(InputError):
            if info := read_contents(path).info:
                count, precision = info.details.get("parameters"), info.details.get("precision", "")
                yield _entry(str(path), "export", info, count, precision)


def _entry(source: str, kind: Kind, info: ModelInfo, count: int | None, summary: str) -> ModelEntry:
    rule = info.preprocessing
    shape = (rule.channels, rule.height, rule.width) if rule else None
    return ModelEntry(
        source, kind, info.task, shape, count, info.labels, info.weights_hash, info.terms, summary
    )
