"""A TFLite subgraph under construction: tensors, and operators with their options."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.graph.grids import Grid
from edgekit.graph.nodes import Array, Shape


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: str = "float32"
    grid: Grid | None = None
    data: Array | None = None
    # A constant's step for each channel, and the axis of its channels.
    channel_steps: Array | None = None
    channel_axis: int = 0
    name: str = ""


@dataclass
class Operator:
    """`name` is a builtin's, or a custom operator's if there are `custom_options`."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    custom_options: bytes | None = None


@dataclass
class Program:
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)


def constant_tensor(data: Array, **quantization: Any) -> Tensor:
    return Tensor(data.shape, data.dtype.name, data=data, **quantization)


def integers(values: Sequence[Any] | Array) -> Tensor:
    return constant_tensor(np.asarray(values, np.int32))
