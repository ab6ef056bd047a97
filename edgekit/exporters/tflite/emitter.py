"""Giving each lowering its operands in the layout and precision that it asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.exporters.tflite import layout as layouts
from edgekit.exporters.tflite.layout import Layout, Piece
from edgekit.exporters.tflite.program import Operator, Program, Tensor, constant_tensor, integers
from edgekit.graph.grids import Grid, grid_of, is_int8
from edgekit.graph.nodes import constant, layer, result, shape
from edgekit.graph.tables import OperatorTable


@dataclass(frozen=True)
class Placed:
    tensor: Tensor
    layout: Layout


class Emitter:
    node: ir.Node

    def __init__(self) -> None:
        self.program = Program()
        self._forms: dict[ir.Value, list[Placed]] = {}
        self._origins: dict[Tensor, Tensor] = {}
        self._reshaped: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}

    @property
    def int8(self) -> bool:
        return is_int8(self.node)

    def lower(self, node: ir.Node) -> None:
        self.node = node
        self._forms[result(node)] = [LOWERINGS[node.op_type](self, node)]

    def emit(
        self,
        name: str,
        operands: Sequence[Tensor],
        sizes: Sequence[int],
        dtype: str | None = None,
        grid: Grid | None = None,
        **options: Any,
    ) -> Tensor:
        """Add an operator. Its result has the current node's precision, or else `dtype`."""
        if dtype is None:
            dtype, grid = ("int8", grid_of(result(self.node))) if self.int8 else ("float32", None)
        output = Tensor(tuple(map(int, sizes)), dtype, grid, name=layer(self.node))
        self.program.operators.append(Operator(name, list(operands), [output], options))
        return output

    def move(
        self, name: str, operands: Sequence[Tensor], sizes: Sequence[int], **options: Any
    ) -> Tensor:
        """Add an operator whose result keeps the type and grid of its first operand."""
        return self.emit(name, operands, sizes, operands[0].dtype, operands[0].grid, **options)

    def reshape(self, tensor: Tensor, sizes: Sequence[int]) -> Tensor:
        sizes, origin = tuple(map(int, sizes)), self._origins.get(tensor, tensor)
        if origin.data is not None:
            return constant_tensor(origin.data.reshape(sizes), grid=origin.grid)
        if origin.shape == sizes:
            return origin
        if (origin, sizes) not in self._reshaped:
            reshaped = self.move("RESHAPE", [origin, integers(sizes)], sizes)
            self._reshaped[origin, sizes], self._origins[reshaped] = reshaped, origin
        return self._reshaped[origin, sizes]

    def first_form(self, value: ir.Value) -> Placed:
        return self._forms[value][0]

    def pieces(self, value: ir.Value) -> list[Piece]:
        return layouts.to_pieces(self.first_form(value).layout, shape(value))

    def order(self, value: ir.Value) -> list[int]:
        return layouts.nearest_order(self.first_form(value).layout, shape(value))

    def in_order(self, value: ir.Value, order: Sequence[int]) -> Tensor:
        sizes = [shape(value)[axis] for axis in order]
        return self.get(value, layouts.from_order(shape(value), order), sizes)

    def placed(self, tensor: Tensor, order: Sequence[int]) -> Placed:
        return Placed(tensor, layouts.from_order(shape(result(self.node)), order))

    def get(self, value: ir.Value, layout: Layout, sizes: Sequence[int] | None = None) -> Tensor:
        """`value` in the current node's precision, in `layout`, and with the dimensions `sizes`."""
        if (array := constant(value)) is not None:
            data = layouts.arrange(array, layout).reshape(array.shape if sizes is None else sizes)
            grid = grid_of(value) if self.int8 else None
            return constant_tensor(grid.quantize(data) if grid else data, grid=grid)
        forms, dtype = self._forms[value], "int8" if self.int8 else "float32"
        form = min(forms, key=lambda f: (f.layout != layout, f.tensor.dtype != dtype))
        # Integers are a quarter of the bytes, so any transposing is done on them.
        if self.int8 and form.tensor.dtype != dtype:
            form = self._converted(value, form, "QUANTIZE")
        if form.layout != layout:
            form = Placed(self._transposed(form, layout, shape(value)), layout)
            forms.append(form)
        if form.tensor.dtype != dtype:
            form = self._converted(value, form, "DEQUANTIZE")
        return form.tensor if sizes is None else self.reshape(form.tensor, sizes)

    def _converted(self, value: ir.Value, form: Placed, name: str) -> Placed:
        dtype, grid = ("int8", grid_of(value)) if name == "QUANTIZE" else ("float32", None)
        tensor = self.emit(name, [form.tensor], form.tensor.shape, dtype, grid)
        self._forms[value].append(Placed(tensor, form.layout))
        return self._forms[value][-1]

    def _transposed(self, form: Placed, layout: Layout, sizes: tuple[int, ...]) -> Tensor:
        steps = layouts.transposition(form.layout, layout)
        if steps is None:
            plain = layouts.plain(sizes)
            return self._transposed(
                Placed(self._transposed(form, plain, sizes), plain), layout, sizes
            )
        dimensions, perm = steps
        tensor = form.tensor
        # GPU delegates refuse higher ranks, so a long permutation is done in several moves.
        while len(perm) > layouts.MAX_RANK:
            tensor, dimensions, perm = self._join_two(tensor, dimensions, perm)
        if len(perm) < 2:
            return tensor
        tensor = self.reshape(tensor, dimensions)
        return self.move("TRANSPOSE", [tensor, integers(perm)], [dimensions[i] for i in perm])

    def _join_two(
        self, tensor: Tensor, dimensions: list[int], perm: list[int]
    ) -> tuple[Tensor, list[int], list[int]]:
        """Move one dimension next to its final neighbour, which lowers the remaining rank."""
        order = [axis for axis in range(len(perm)) if axis != perm[1]]
        order.insert(order.index(perm[0]) + 1, perm[1])
        sizes = tuple(dimensions)
        between = layouts.from_order(sizes, order)
        moved = self._transposed(Placed(tensor, layouts.plain(sizes)), between, sizes)
        rest = layouts.transposition(between, layouts.from_order(sizes, perm))
        assert rest is not None
        return moved, *rest

    def filled(self, sizes: Sequence[int], like: Tensor, number: float) -> Tensor:
        data = np.full(sizes, number, np.float32)
        return constant_tensor(like.grid.quantize(data) if like.grid else data, grid=like.grid)


LOWERINGS = OperatorTable[Callable[[Emitter, ir.Node], Placed]]()
lowers = LOWERINGS.register
