"""A run's folder: the best checkpoint so far, and the state that resumes the run after a kill."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from edgekit.errors import InputError
from edgekit.files import write_atomically
from edgekit.info import FORMAT_VERSION
from edgekit.networks.checkpoint import BEST_NAME, load_tensors, save_tensors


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
        return self.path / "resume.safetensors"

    def best_epoch(self) -> Epoch | None:
        scored = [epoch for epoch in reversed(self.history) if epoch.score is not None]
        return max(scored, key=lambda epoch: epoch.score or 0.0, default=None)

    def refuse_finished(self) -> None:
        if self.best.exists() and not self._resume.exists():
            raise InputError(f"{self.path} holds a finished run. Choose another --out.")

    def load_state(self) -> dict[str, Tensor] | None:
        if not self._resume.exists():
            return None
        tensors, metadata = load_tensors(self._resume)
        record = json.loads(metadata["run"])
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
