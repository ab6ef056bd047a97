"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import Array, Shape, attribute, shape
from edgekit.graph.tables import OperatorTable


class UnsupportedError(Exception):
    """This use of an operator cannot be exported. The text completes "Operator ..."."""


@dataclass
class Call:
    node: ir.Node
    # Constants are arrays, sequences are lists, and an omitted input is None.
    arguments: list[Any]
    b: Builder

    @property
    def x(self) -> ir.Value:
        return self.b.value(self.arguments[0])

    @property
    def shape(self) -> Shape:
        return shape(self.x)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def setting(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def axis(self, default: int = 0) -> int:
        return int(self.setting("axis", default)) % self.rank

    def optional(self, index: int, name: str = "") -> Array | None:
        """A constant input, which earlier opsets may have held in the attribute `name`."""
        argument = self.arguments[index] if index < len(self.arguments) else None
        if isinstance(argument, ir.Value):
            raise UnsupportedError(f"whose input {index} depends on the data")
        found = self.setting(name) if argument is None else argument
        return None if found is None else np.asarray(found)

    def constant(self, index: int, name: str = "") -> Array:
        found = self.optional(index, name)
        assert found is not None
        return found

    def integers(self, index: int, name: str = "") -> list[int]:
        found = self.optional(index, name)
        return [] if found is None else [int(number) for number in found.ravel()]


# A converter returns the node's output, or a tuple of its outputs.
CONVERTERS = OperatorTable[Callable[[Call], Any]]()
converts = CONVERTERS.register
