"""What is measured: a file, and the inputs that every device feeds it."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.errors import InputError
from edgekit.networks.limits import MAX_INPUT_VALUES
from edgekit.runtimes.contents import Contents, Port, describe_shape


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    contents: Contents
    inputs: list[NDArray[Any]]
    # Set if the inputs were made from it, which takes a file that knows its preprocessing.
    photo: Path | None

    @classmethod
    def of(cls, name: str, contents: Contents, photo: Path | None) -> "Workload":
        rule = contents.info and contents.info.preprocessing
        if photo and rule:
            from edgekit.data.images import read_image
            from edgekit.data.preprocessing import fit_image

            return cls(name, contents, [fit_image(read_image(photo), rule)[None]], photo)
        return cls(name, contents, [_made_up(p, contents.path) for p in contents.inputs], None)


def _made_up(port: Port, path: Path) -> NDArray[Any]:
    about = f"{path} takes {port.dtype} {describe_shape(port.shape)} as {port.name!r}"
    if port.is_open:
        raise InputError(f"{about}. Give its sizes, without the batch, with --input-shape.")
    if prod(port.sizes) > MAX_INPUT_VALUES:
        raise InputError(f"{about}, more than the limit of {MAX_INPUT_VALUES:,} values.")
    if not port.dtype.startswith(("float", "int", "uint", "bool")):
        raise InputError(f"{about}. Only numbers can be made up for a benchmark.")
    random = np.random.default_rng(0)
    if port.dtype.startswith("float"):
        return np.asarray(random.random(port.sizes, np.float32), port.dtype)
    if port.dtype in ("uint8", "int8") or port.quantization:
        limits = np.iinfo(port.dtype)
        return random.integers(limits.min, limits.max, port.sizes, limits.dtype, endpoint=True)
    # Wider integers are indices, sizes or masks, for which 1 is nearly always valid.
    return np.ones(port.sizes, port.dtype)
