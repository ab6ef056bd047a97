"""A run's folder: the best checkpoint so far, and the state that resumes the run after a kill."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from edgekit.errors import InputError
from edgekit.files import unwritable, write_atomically
from edgekit.info import FORMAT_VERSION
from edgekit.networks.checkpoint import load_tensors, save_tensors
from edgekit.networks.checkpoint_header import BEST_NAME

RESUME_NAME = "resume.safetensors"


def refuse_finished(folder: Path) -> None:
    if (folder / BEST_NAME).exists() and not (folder / RESUME_NAME).exists():
        raise InputError(f"{folder} holds a finished run. Choose another --out.")


@contextmanager
def workspace(folder: Path, rank: int) -> Iterator[Path]:
    """Room in a run's folder for decoded photos. Its name is fixed, so that what a killed run left
    behind is removed by the next."""
    path, lock = folder / f".work-{rank}", FileLock(folder / f".work-{rank}" / "lock")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is training in {folder}. Choose another --out.") from error
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        yield path
    finally:
        lock.release()
        shutil.rmtree(path, ignore_errors=True)
        # Only a run that never began leaves its folder empty.
        with suppress(OSError):
            folder.rmdir()


@dataclass
class Epoch:
    number: int
    loss: float
    seconds: float
    score: float | None = None


@dataclass
class RunFolder:
    path: Path
    # Everything that decides the result: a run resumes only if all of it is unchanged.
    settings: dict[str, Any]
    history: list[Epoch] = field(default_factory=list)

    @property
    def best(self) -> Path:
        return self.path / BEST_NAME

    @property
    def _resume(self) -> Path:
        return self.path / RESUME_NAME

    def best_epoch(self) -> Epoch | None:
        scored = [epoch for epoch in reversed(self.history) if epoch.score is not None]
        return max(scored, key=lambda epoch: epoch.score or 0.0, default=None)

    def load_state(self) -> dict[str, Tensor] | None:
        if not self._resume.exists():
            return None
        tensors, metadata = load_tensors(self._resume)
        record = json.loads(metadata["run"])
        if not record["history"]:
            return None
        now = json.loads(json.dumps(self.settings))
        changed = [key for key in now if record["settings"].get(key) != now[key]]
        if changed:
            raise InputError(
                f"{self.path} holds an unfinished run with other settings ({', '.join(changed)}). "
                "Repeat its command to resume it, or choose another --out."
            )
        self.history = [Epoch(**epoch) for epoch in record["history"]]
        return tensors

    def save_state(self, tensors: dict[str, Tensor]) -> None:
        save_tensors(self._resume, tensors, {"run": self._record()})

    def finish(self) -> None:
        write_atomically(self.path / "run.json", self._record().encode())
        self._resume.unlink()

    def _record(self) -> str:
        history = [asdict(epoch) for epoch in self.history]
        record = {"format_version": FORMAT_VERSION, "settings": self.settings, "history": history}
        return json.dumps(record, indent=1)
