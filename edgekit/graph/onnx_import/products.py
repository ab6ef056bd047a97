"""Matrix products."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder, Operand
from edgekit.graph.nodes import Array, constant, shape
from edgekit.graph.onnx_import.arithmetic import combine
from edgekit.graph.onnx_import.call import Call, UnsupportedError, converts
from edgekit.graph.resampling import RESAMPLING_EQUATION, resample


def _product(b: Builder, left: Operand, right: Operand) -> ir.Value:
    left, right = b.value(left), b.value(right)
    if len(shape(right)) == 1:
        return b.reshape(_product(b, left, b.reshape(right, (-1, 1))), shape(left)[:-1])
    if len(shape(left)) == 1:
        y = _product(b, b.reshape(left, (1, -1)), right)
        return b.reshape(y, shape(y)[:-2] + shape(y)[-1:])
    rank = max(len(shape(left)), len(shape(right)))
    left, right = (b.reshape(v, (1,) * (rank - len(shape(v))) + shape(v)) for v in (left, right))
    if (weight := _one_matrix(right)) is not None:
        return b.linear(left, weight.T)
    if (weight := _one_matrix(left)) is not None:
        return b.swap(b.linear(b.swap(right, -1, -2), weight), -1, -2)
    return b.matmul(left, right)


def _one_matrix(value: ir.Value) -> Array | None:
    array = constant(value)
    is_one = array is not None and math.prod(array.shape[:-2]) == 1
    return array.reshape(array.shape[-2:]) if array is not None and is_one else None


def _transposed(b: Builder, x: Operand, perm: list[int]) -> Operand:
    return b.transpose(x, perm) if isinstance(x, ir.Value) else np.transpose(x, perm)


@converts("MatMul")
def _matmul(call: Call) -> ir.Value:
    return _product(call.b, *call.arguments)


@converts("Gemm")
def _gemm(call: Call) -> ir.Value:
    b, (left, right, addend, *_) = call.b, [*call.arguments, None]
    left = _transposed(b, left, [1, 0]) if call.setting("transA") else left
    right = _transposed(b, right, [1, 0]) if call.setting("transB") else right
    y = b.affine(_product(b, left, right), call.setting("alpha", 1.0))
    if addend is None:
        return y
    beta = call.setting("beta", 1.0)
    scaled = b.affine(addend, beta) if isinstance(addend, ir.Value) else addend * beta
    return combine(b, "Add", y, scaled)


@converts("CumSum")
def _running_sum(call: Call) -> ir.Value:
    b, axis = call.b, call.integers(1)[0] % call.rank
    earlier = np.tri(call.shape[axis], k=-call.setting("exclusive", 0))
    matrix = earlier.T if call.setting("reverse") else earlier
    return b.swap(b.linear(b.swap(call.x, axis, -1), matrix), axis, -1)


@converts("Einsum")
def _einsum(call: Call) -> ir.Value:
    b, equation = call.b, call.setting("equation").replace(" ", "")
    if equation == RESAMPLING_EQUATION:
        return resample(b, call.x, call.constant(1), call.constant(2))
    terms, wanted = _spell_out(equation, [len(shape(b.value(a))) for a in call.arguments])
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("that takes a diagonal")
    x, letters = call.arguments[0], terms[0]
    for index in range(1, len(terms)):
        needed = wanted + "".join(terms[index + 1 :])
        x, letters = _contract(b, x, letters, call.arguments[index], terms[index], needed)
    x = b.reduce("Sum", x, [axis for axis, letter in enumerate(letters) if letter not in wanted])
    kept = [letter for letter in letters if letter in wanted]
    x = b.reshape(x, [shape(x)[letters.index(letter)] for letter in kept])
    return b.transpose(x, [kept.index(letter) for letter in wanted])


def _spell_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The equation's terms and result, with digits in place of an ellipsis."""
    given, arrow, wanted = equation.partition("->")
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [
        t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, hidden, strict=True)
    ]
    return terms, wanted.replace("...", digits)


def _contract(
    b: Builder, left: Operand, first: str, right: Operand, second: str, needed: str
) -> tuple[ir.Value, str]:
    """Two einsum operands as one matrix product, and the letters of its axes."""
    batch = [c for c in first if c in second and c in needed]
    summed = [c for c in first if c in second and c not in needed]
    rows, columns = [c for c in first if c not in second], [c for c in second if c not in first]

    def arranged(x: Operand, letters: str, *groups: list[str]) -> tuple[ir.Value, list[int]]:
        sizes = dict(zip(letters, shape(b.value(x)), strict=True))
        moved = _transposed(b, x, [letters.index(c) for c in batch + groups[0] + groups[1]])
        merged = [sizes[c] for c in batch] + [math.prod(sizes[c] for c in g) for g in groups]
        return b.reshape(b.value(moved), merged), [sizes[c] for c in letters if c not in shared]

    shared = batch + summed
    left, row_sizes = arranged(left, first, rows, summed)
    right, column_sizes = arranged(right, second, summed, columns)
    y = _product(b, left, right)
    return b.reshape(y, [*shape(y)[:-2], *row_sizes, *column_sizes]), "".join(
        batch + rows + columns
    )
