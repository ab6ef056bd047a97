"""How a graph says that it is quantized.

A node with the attribute `int8` computes on integers. `step` and `zero` give the grid of a
node's result, wherever that is needed as integers. A weighted INT8 node has an int8 `weight`,
one of `weight_steps` for each output channel, and a float `bias`. With those but without `int8`,
it is a dynamic-range layer: float at both ends, with its input rounded afresh on each run.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import Array, attribute, source


@dataclass(frozen=True)
class Grid:
    """real = (integer - zero) * step, for integers from -128 to 127."""

    step: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0.0), max(high, 0.0)
        step = float(np.float32(max(high - low, 1e-12) / 255))
        return cls(step, int(np.clip(round(-low / step) - 128, -128, 127)))

    @property
    def low(self) -> float:
        return (-128 - self.zero) * self.step

    @property
    def high(self) -> float:
        return (127 - self.zero) * self.step

    def quantize(self, values: Array) -> Array:
        return np.asarray(np.clip(np.rint(values / self.step) + self.zero, -128, 127), np.int8)


PIXEL_GRID = Grid(1.0, -128)


def is_int8(node: ir.Node | None) -> bool:
    return node is not None and "int8" in node.attributes


def grid_of(value: ir.Value) -> Grid:
    """A graph input has no node, so the `Input` node that reads it holds its grid."""
    node = value.producer()
    assert node is not None
    return Grid(attribute(node, "step"), attribute(node, "zero"))


def integer_bias(node: ir.Node) -> tuple[Array, Array]:
    """A weighted node's bias as int32, and the step of each element."""
    steps = attribute(node, "weight_steps") * np.float32(grid_of(source(node)).step)
    return np.rint(attribute(node, "bias").astype(np.float64) / steps).astype(np.int32), steps
