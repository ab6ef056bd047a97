"""The operators of the graph, as methods that add them and work out their shapes."""

import itertools
import math
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import (
    Array,
    annotate,
    attribute,
    attributes,
    constant,
    made_by,
    shape,
    source,
)

DOMAIN = "edgekit"

Operand = ir.Value | Array | float
Pair = Sequence[int]

# Unique among graphs too, since a stored graph may be extended by another process.
_names = (f"{prefix}{n}" for prefix in [secrets.token_hex(2)] for n in itertools.count())


def new_value(name: str, sizes: Sequence[int], dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
    return ir.val(name, dtype, [int(size) for size in sizes])


def window_count(length: int, window: int, stride: int) -> int:
    return (length - window) // stride + 1


class Builder:
    """Adds nodes to `graph`, at its end or in front of `before`. Pads are all starts, then ends."""

    def __init__(self, graph: ir.Graph, layer: str = "", before: ir.Node | None = None) -> None:
        self.graph, self.layer, self._before = graph, layer, before

    def add(
        self, operator: str, operands: Sequence[Operand], sizes: Sequence[int], **settings: Any
    ) -> ir.Value:
        output = new_value(next(_names), sizes)
        values = [self.value(operand) for operand in operands]
        node = ir.Node(DOMAIN, operator, values, outputs=[output], doc_string=self.layer)
        annotate(node, **settings)
        if self._before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self._before, node)
        return output

    def like(
        self,
        node: ir.Node,
        operands: Sequence[Operand],
        sizes: Sequence[int] | None = None,
        **changes: Any,
    ) -> ir.Value:
        """A copy of `node` on other operands."""
        sizes = shape(node.outputs[0]) if sizes is None else sizes
        return self.add(node.op_type, operands, sizes, **attributes(node) | changes)

    def value(self, operand: Operand) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        array = np.asarray(operand, np.float32)
        return self.add("Constant", [], array.shape, value=array)

    def unary(self, operator: str, x: ir.Value, **settings: Any) -> ir.Value:
        return self.add(operator, [x], shape(x), **settings)

    def clip(self, x: ir.Value, low: float = -math.inf, high: float = math.inf) -> ir.Value:
        return self.unary("Clip", x, low=float(low), high=float(high))

    def affine(self, x: ir.Value, scale: Array | float = 1, shift: Array | float = 0) -> ir.Value:
        """x * scale + shift, for constants that broadcast to x."""
        rank = len(shape(x))
        scale, shift = (_with_rank(np.asarray(c, np.float32), rank) for c in (scale, shift))
        if (scale == 1).all() and not shift.any():
            return x
        return self.unary("Affine", x, scale=scale, shift=shift)

    def broadcast(self, operator: str, *operands: Operand) -> ir.Value:
        """An elementwise operator. Its operands get the rank of its result."""
        values = [self.value(operand) for operand in operands]
        sizes = np.broadcast_shapes(*map(shape, values))
        ranked = [self.reshape(v, (1,) * (len(sizes) - len(shape(v))) + shape(v)) for v in values]
        return self.add(operator, ranked, sizes)

    def reshape(self, x: ir.Value, sizes: Sequence[int]) -> ir.Value:
        count = math.prod(shape(x))
        sizes = tuple(count // -math.prod(sizes) if s == -1 else int(s) for s in sizes)
        if math.prod(sizes) != count:
            raise ValueError(f"cannot reshape {shape(x)} to {sizes}")
        if (array := constant(x)) is not None and sizes != shape(x):
            return self.value(array.reshape(sizes))
        if earlier := made_by(x, "Reshape"):
            x = source(earlier)
        return x if sizes == shape(x) else self.add("Reshape", [x], sizes)

    def transpose(self, x: ir.Value, perm: Sequence[int]) -> ir.Value:
        if earlier := made_by(x, "Transpose"):
            x, perm = source(earlier), [attribute(earlier, "perm")[axis] for axis in perm]
        if list(perm) == sorted(perm):
            return x
        sizes = [shape(x)[axis] for axis in perm]
        return self.add("Transpose", [x], sizes, perm=[int(axis) for axis in perm])

    def swap(self, x: ir.Value, first: int, second: int) -> ir.Value:
        perm = list(range(len(shape(x))))
        perm[first], perm[second] = perm[second], perm[first]
        return self.transpose(x, perm)

    def slice(self, x: ir.Value, kept: dict[int, range]) -> ir.Value:
        """The elements at `kept` indices of some axes. Steps are positive."""
        ranges = [kept.get(axis, range(length)) for axis, length in enumerate(shape(x))]
        if earlier := made_by(x, "Slice"):
            x = source(earlier)
            outer = slice_ranges(earlier)
            ranges = [o[r.start : r.stop : r.step] for o, r in zip(outer, ranges, strict=True)]
        sizes = tuple(map(len, ranges))
        if sizes == shape(x):
            return x
        starts, steps = [r.start for r in ranges], [r.step if len(r) > 1 else 1 for r in ranges]
        return self.add("Slice", [x], sizes, starts=starts, steps=steps)

    def take(self, x: ir.Value, axis: int, indices: Sequence[int] | Array) -> ir.Value:
        """The elements at constant `indices` of one axis."""
        chosen = np.asarray(indices, np.int64)
        if (np.diff(chosen) == 1).all():
            return self.slice(x, {axis: range(int(chosen[0]), int(chosen[-1]) + 1)})
        sizes = (*shape(x)[:axis], len(chosen), *shape(x)[axis + 1 :])
        return self.add("Take", [x], sizes, axis=axis, indices=chosen)

    def concat(self, parts: Sequence[Operand], axis: int) -> ir.Value:
        values = [value for value in map(self.value, parts) if shape(value)[axis]]
        sizes = list(shape(values[0]))
        sizes[axis] = sum(shape(value)[axis] for value in values)
        return values[0] if len(values) == 1 else self.add("Concat", values, sizes, axis=axis)

    def pad(self, x: ir.Value, pads: Sequence[int]) -> ir.Value:
        """Zeros around x."""
        rank = len(shape(x))
        sizes = [length + pads[i] + pads[rank + i] for i, length in enumerate(shape(x))]
        return self.add("Pad", [x], sizes, pads=list(map(int, pads))) if any(pads) else x

    def reduce(self, operator: str, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Mean, Sum, Amax or Amin. The axes stay, with size 1."""
        axes = sorted(int(axis) % len(shape(x)) for axis in axes if shape(x)[axis] > 1)
        sizes = [1 if axis in axes else length for axis, length in enumerate(shape(x))]
        return self.add(operator, [x], sizes, axes=axes) if axes else x

    def normalize(self, x: ir.Value, axis: int, epsilon: float, centre: bool = True) -> ir.Value:
        """Unit variance over `axis` and all later ones; with `centre`, zero mean too."""
        axis %= len(shape(x))
        return self.unary("Normalize", x, axis=axis, epsilon=float(epsilon), centre=int(centre))

    def linear(self, x: ir.Value, weight: Array, bias: Array | None = None) -> ir.Value:
        return self.add("Linear", [x], (*shape(x)[:-1], len(weight)), **_weights(weight, bias))

    def matmul(self, left: ir.Value, right: ir.Value) -> ir.Value:
        """Both have the same rank, of two or more."""
        batch = np.broadcast_shapes(shape(left)[:-2], shape(right)[:-2])
        return self.add("MatMul", [left, right], (*batch, shape(left)[-2], shape(right)[-1]))

    def conv(
        self,
        x: ir.Value,
        weight: Array,
        bias: Array | None = None,
        strides: Pair = (1, 1),
        pads: Sequence[int] = (0, 0, 0, 0),
        dilations: Pair = (1, 1),
    ) -> ir.Value:
        """NCHW. The number of groups follows from the weight's shape."""
        spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
        sizes = (shape(x)[0], len(weight), *_windows(x, spans, strides, pads))
        settings = {"strides": strides, "pads": pads, "dilations": dilations}
        return self.add(
            "Conv",
            [x],
            sizes,
            groups=shape(x)[1] // weight.shape[1],
            **_weights(weight, bias),
            **{name: list(map(int, values)) for name, values in settings.items()},
        )

    def conv_transpose(
        self, x: ir.Value, weight: Array, bias: Array | None, strides: Pair
    ) -> ir.Value:
        """The whole, uncropped result. `weight` is [outputs, inputs, height, width]."""
        sides = [(shape(x)[2 + i] - 1) * strides[i] + weight.shape[2 + i] for i in (0, 1)]
        sizes = (shape(x)[0], len(weight), *sides)
        return self.add("ConvTranspose", [x], sizes, strides=strides, **_weights(weight, bias))

    def pool(
        self,
        operator: str,
        x: ir.Value,
        kernel: Pair,
        strides: Pair,
        pads: Sequence[int] = (0, 0, 0, 0),
    ) -> ir.Value:
        """MaxPool or AveragePool. Padding takes no part in either."""
        if max(*kernel, *strides) == 1:
            return x
        sizes = (*shape(x)[:2], *_windows(x, kernel, strides, pads))
        settings = {"kernel": kernel, "strides": strides, "pads": pads}
        return self.add(operator, [x], sizes, **{k: list(map(int, v)) for k, v in settings.items()})

    def resize(self, x: ir.Value, sides: Pair, mode: str) -> ir.Value:
        """`mode` is "bilinear", "aligned" (bilinear, corner to corner) or "repeat"."""
        return self.add("Resize", [x], (*shape(x)[:2], *sides), mode=mode)


def slice_ranges(node: ir.Node) -> list[range]:
    steps = zip(attribute(node, "starts"), attribute(node, "steps"), strict=True)
    return [
        range(start, start + (count - 1) * step + 1, step)
        for (start, step), count in zip(steps, shape(node.outputs[0]), strict=True)
    ]


def window_coverage(sides: Pair, kernel: Pair, strides: Pair, pads: Sequence[int]) -> Array:
    """The share of each window that lies on data rather than padding, as [1, 1, H, W]."""
    shares = []
    for i in (0, 1):
        data = np.pad(np.ones(sides[i]), (pads[i], pads[i + 2]))
        shares.append(np.convolve(data, np.ones(kernel[i]), "valid")[:: strides[i]] / kernel[i])
    return np.outer(*shares)[None, None]


def _windows(x: ir.Value, spans: Pair, strides: Pair, pads: Sequence[int]) -> list[int]:
    return [
        window_count(shape(x)[2 + i] + pads[i] + pads[2 + i], spans[i], strides[i]) for i in (0, 1)
    ]


def _weights(weight: Array, bias: Array | None) -> dict[str, Array]:
    bias = np.zeros(len(weight)) if bias is None else bias
    return {"weight": np.asarray(weight, np.float32), "bias": np.asarray(bias, np.float32)}


def _with_rank(array: Array, rank: int) -> Array:
    """With leading axes added, and any axis along which nothing changes reduced to one element."""
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    for axis in range(rank):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array
