"""Adding ONNX nodes. INT8 is written as QuantizeLinear and DequantizeLinear around operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from edgekit.graph.grids import Grid, grid_of, is_int8
from edgekit.graph.nodes import Array, constant, layer, result
from edgekit.graph.tables import OperatorTable

Operand = str | Array | Sequence[int]


class Emitter:
    node: ir.Node

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._floats: dict[ir.Value, str] = {}
        self._integers: dict[ir.Value, str] = {}
        self._constants: dict[tuple[bytes, tuple[int, ...], str], str] = {}

    @property
    def int8(self) -> bool:
        return is_int8(self.node)

    def lower(self, node: ir.Node) -> None:
        self.node = node
        if node.op_type != "Constant":
            names = self._integers if self.int8 else self._floats
            names[result(node)] = LOWERINGS[node.op_type](self, node)

    def emit(self, operator: str, *operands: Operand, output: str = "", **settings: Any) -> str:
        name = f"{layer(self.node)}/{operator}_{len(self.nodes)}"
        names = [o if isinstance(o, str) else self._initializer(o) for o in operands]
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **settings))
        return output or name

    def _initializer(self, values: Array | Sequence[int]) -> str:
        is_array = isinstance(values, np.ndarray | np.generic)
        array = np.asarray(values, None if is_array else np.int64)
        key = array.tobytes(), array.shape, array.dtype.name
        if key not in self._constants:
            self._constants[key] = f"constant_{len(self._constants)}"
            self.initializers.append(numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    def quantize(self, name: str, grid: Grid) -> str:
        return self.emit("QuantizeLinear", name, *_parameters(grid))

    def dequantize(self, name: Operand, grid: Grid) -> str:
        return self.emit("DequantizeLinear", name, *_parameters(grid))

    def stored(self, value: ir.Value) -> str:
        """`value` as the current node holds it: uint8 if that is an INT8 node, else float."""
        if (array := constant(value)) is not None:
            return self._initializer(unsigned(array, grid_of(value)) if self.int8 else array)
        if self.int8 and value not in self._integers:
            self._integers[value] = self.quantize(self._floats[value], grid_of(value))
        if not self.int8 and value not in self._floats:
            self._floats[value] = self.dequantize(self._integers[value], grid_of(value))
        return (self._integers if self.int8 else self._floats)[value]

    def real(self, value: ir.Value) -> str:
        """`value` as the operand of a float operator that ONNX Runtime may fuse into INT8."""
        name = self.stored(value)
        return self.dequantize(name, grid_of(value)) if self.int8 else name

    def rounded(self, name: str) -> str:
        return self.quantize(name, grid_of(result(self.node))) if self.int8 else name


def unsigned(values: Array, grid: Grid) -> Array:
    # ONNX Runtime's fast x86 kernels take unsigned activations.
    return (grid.quantize(values) + np.int16(128)).astype(np.uint8)


def _parameters(grid: Grid) -> tuple[Array, Array]:
    return np.array(grid.step, np.float32), np.array(grid.zero + 128, np.uint8)


LOWERINGS = OperatorTable[Callable[[Emitter, ir.Node], str]]()
lowers = LOWERINGS.register
