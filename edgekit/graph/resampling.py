"""Resizes and adaptive pools. Each is one matrix for rows and one for columns.

The matrices come from the framework's own operator, so its semantics hold exactly. Those that
a runtime has an operator for are recognised; the rest become matrix products.
"""

import numpy as np
import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import Array, shape

# How capture hands such an operator over, as one standard ONNX Einsum.
RESAMPLING_EQUATION = "nchw,ih,jw->ncij"


def resample(b: Builder, x: ir.Value, rows: Array, columns: Array) -> ir.Value:
    matrices, sides = (rows, columns), (len(rows), len(columns))
    if sides == shape(x)[2:] and all(_close(m, np.eye(len(m))) for m in matrices):
        return x
    windows = [window for m in matrices if (window := _even_windows(m))]
    if len(windows) == 2:
        kernel, strides = zip(*windows, strict=True)
        if sides == (1, 1):
            return b.reduce("Mean", x, (2, 3))
        return b.pool("AveragePool", x, kernel, strides)
    for mode in ("bilinear", "aligned", "repeat"):
        if all(_close(m, resize_matrix(mode, *m.shape)) for m in matrices):
            return b.resize(x, sides, mode)
    for axis, matrix in ((3, columns), (2, rows)):
        if (matrix.max(1) == 1).all() and np.count_nonzero(matrix) == len(matrix):
            x = b.take(x, axis, matrix.argmax(1))
        else:
            x = b.swap(b.linear(b.swap(x, axis, 3), matrix), axis, 3)
    return x


def _close(matrix: Array, other: Array) -> bool:
    # Frameworks compute sampling positions in float32, so the weights drift with the size.
    return bool(np.abs(matrix - other).max() <= 3e-7 * max(matrix.shape))


def _even_windows(matrix: Array) -> tuple[int, int] | None:
    count, length = matrix.shape
    kernel = int(np.count_nonzero(matrix[0]))
    stride = (length - kernel) // (count - 1) if count > 1 else length
    expected = pooling_matrix(max(kernel, 1), stride, count, length)
    covers_all = stride > 0 and (count - 1) * stride + kernel == length
    return (kernel, stride) if covers_all and _close(matrix, expected) else None


def pooling_matrix(kernel: int, stride: int, count: int, length: int) -> Array:
    offsets = np.arange(length) - stride * np.arange(count)[:, None]
    return ((offsets >= 0) & (offsets < kernel)) / kernel


def resize_matrix(mode: str, count: int, length: int) -> Array:
    outputs = np.arange(count, dtype=np.float64)
    if mode == "repeat":
        if count % length:
            return np.zeros((count, length))
        positions = outputs // (count // length)
    elif mode == "aligned":
        positions = outputs * (length - 1) / max(count - 1, 1)
    else:
        positions = np.clip((outputs + 0.5) * length / count - 0.5, 0, length - 1)
    return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(length)))
