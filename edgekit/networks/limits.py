"""The largest model and input that edgekit takes."""

import math
from collections.abc import Iterable

from edgekit.errors import InputError

# Both file formats end at 2 GiB, and the graph and the metadata need room too.
MAX_WEIGHT_BYTES = 2_000_000_000
MAX_INPUT_VALUES = 3 * 4096 * 4096
MAX_CLASSES = 100_000


def check_weight_bytes(count: int, name: object) -> None:
    if count > MAX_WEIGHT_BYTES:
        raise InputError(
            f"{name} has {count / 1e9:.1f} GB of weights, and ONNX and TFLite files end at "
            f"{MAX_WEIGHT_BYTES / 1e9:.0f} GB. Choose a smaller model."
        )


def check_input_shapes(shapes: Iterable[tuple[int, ...]]) -> None:
    for shape in shapes:
        if min(shape, default=1) < 1 or math.prod(shape) > MAX_INPUT_VALUES:
            raise InputError(
                f"The input shape {','.join(map(str, shape))} is out of range. Each size must be "
                "at least 1, and the whole at most as large as 3,4096,4096."
            )
