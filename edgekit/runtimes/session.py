"""One interface over LiteRT and ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgekit.errors import EdgekitError, InputError, first_line
from edgekit.info import ModelInfo
from edgekit.noise import hushed

MODEL_SUFFIXES = (".tflite", ".onnx")
# For getting through many photos. Small models gain nothing from more.
MOST_THREADS = 4


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, name: str, shape: Sequence[Any], dtype: Any) -> "TensorSpec":
        """A size that the file leaves open counts as 1."""
        sizes = (int(s) if isinstance(s, int | np.integer) and s > 0 else 1 for s in shape)
        return cls(name, tuple(sizes), np.dtype(dtype).name)


class Session(Protocol):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    # None for a file that another tool made.
    info: ModelInfo | None

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]: ...


def is_model_file(path: Path) -> bool:
    return path.suffix.lower() in MODEL_SUFFIXES


def open_session(path: Path, threads: int = 1) -> Session:
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Check the path.")
    try:
        with hushed():
            if path.suffix.lower() == ".tflite":
                from edgekit.runtimes.litert import LiteRTSession

                return LiteRTSession(path, threads)
            from edgekit.runtimes.onnx_runtime import OnnxSession

            return OnnxSession(path, threads)
    except EdgekitError:
        raise
    except Exception as error:
        # The runtimes' native errors share no base class.
        raise InputError(
            f"Cannot load {path}: {first_line(error)}. If it was cut short, make or copy it again."
        ) from error
