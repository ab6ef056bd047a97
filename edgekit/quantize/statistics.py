"""What calibration keeps of each tensor and each layer's input, whatever the number of photos."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.interpreter import pad_image
from edgekit.graph.nodes import (
    VIEWS,
    Array,
    attribute,
    only_user,
    result,
    source,
)
from edgekit.info import Task
from edgekit.quantize.gradients import Values, with_gradients

# A bin is the sign, the exponent and four leading bits of a float32: 4% wide at any magnitude.
DROPPED_BITS = 19
BINS = 2 ** (32 - DROPPED_BITS)
ELEMENTS_PER_IMAGE = 2**13
# A layer gets as many windows from a photo as a window has elements, within these bounds.
WINDOWS_PER_IMAGE = (16, 96)
# A wider window is cut into blocks, and what one block says about another is left unused.
WIDEST_COVARIANCE = 1280
# Each update passes over the whole covariance, so windows wait until there are this many.
WINDOWS_PER_UPDATE = 384
# Every element counts a little, in case rounding moves it to where the gradient is not zero.
EVEN_SHARE = 0.05
# Beyond these an activation's result no longer changes, so its input needs no range there.
FLAT_OUTSIDE = {
    "Gelu": (-4.5, np.inf),
    "HardSigmoid": (-3.0, 3.0),
    "HardSwish": (-3.0, np.inf),
    "Sigmoid": (-12.0, 12.0),
    "Silu": (-10.0, np.inf),
    "Tanh": (-5.0, 5.0),
}

RESULT_BOUNDS = {
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), (0.0, 1.0)),
    "Gelu": (-0.171, np.inf),
    "HardSwish": (-0.375, np.inf),
    "Pixels": (0.0, 255.0),
    "Silu": (-0.279, np.inf),
    "Tanh": (-1.0, 1.0),
}


# Some values of a tensor in one photo, and their weights.
Sample = tuple[Array, Array]


class Histogram:
    """A tensor's values, each weighted by the square of its gradient."""

    def __init__(self, bounds: tuple[float, float]) -> None:
        self.bounds = bounds
        self.weights = np.zeros(BINS)
        self.low, self.high = np.inf, -np.inf

    def sample(self, tensor: Tensor, gradient: Tensor, rng: np.random.Generator) -> Sample:
        # Memory order, which spares a copy.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        values, slopes = (t.permute(order).reshape(-1).numpy() for t in (tensor, gradient))
        # An odd stride from a random start visits all channels, over the images.
        stride = _coprime_stride(len(values))
        chosen = slice(int(rng.integers(stride)), None, stride)
        ends = [values.argmin(), values.argmax()]
        weights = np.concatenate([stride * slopes[chosen] ** 2, slopes[ends] ** 2])
        return np.concatenate([values[chosen], values[ends]]).clip(*self.bounds), weights

    def add(self, values: Array, weights: Array) -> None:
        """`values` ends with the photo's extremes."""
        self.low, self.high = np.minimum(self.low, values[-2]), np.maximum(self.high, values[-1])
        weights[~np.isfinite(weights)] = 0
        weights += EVEN_SHARE * weights.mean() + 1e-30
        bins = values.astype(np.float32).view(np.uint32) >> DROPPED_BITS
        self.weights += np.bincount(bins, weights, BINS)

    def occupied(self) -> tuple[Array, Array]:
        """The middle value and the weight of each bin that is in use."""
        bins = np.flatnonzero(self.weights).astype(np.uint32)
        middles = ((bins << DROPPED_BITS) | (1 << DROPPED_BITS - 1)).view(np.float32)
        return np.clip(middles.astype(np.float64), self.low, self.high), self.weights[bins]


def _coprime_stride(length: int) -> int:
    stride = max(1, length // ELEMENTS_PER_IMAGE)
    while np.gcd(stride, length) > 1:
        stride += 1
    return stride


class Moments:
    """The mean and covariance of the windows that a layer's weights meet, block by block."""

    def __init__(self, node: ir.Node) -> None:
        self._node = node
        groups, width = attribute(node, "groups", 1), attribute(node, "weight")[0].size
        self.count, self._per_image = 0, int(np.clip(width, *WINDOWS_PER_IMAGE))
        block = max(n for n in range(1, min(width, WIDEST_COVARIANCE) + 1) if width % n == 0)
        self._sum = torch.zeros(groups * width // block, block, dtype=torch.float64)
        self._origin: Tensor | None = None
        self._waiting: list[Tensor] = []
        self._products = torch.zeros(len(self._sum), block, block)

    def add(self, windows: Tensor) -> None:
        # Sums are taken around a first guess of the mean, or float32 would cancel.
        self._origin = windows.mean(2, keepdim=True) if self._origin is None else self._origin
        windows = windows - self._origin
        self.count += windows.shape[2]
        self._sum += windows.sum(2)
        self._waiting.append(windows)
        if len(self._waiting) * windows.shape[2] >= WINDOWS_PER_UPDATE:
            self._update()

    def _update(self) -> None:
        if self._waiting:
            windows = torch.cat(self._waiting, 2)
            self._products.baddbmm_(windows, windows.mT)
        self._waiting = []

    def windows(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        node = self._node
        if node.op_type == "Linear":
            rows = x.reshape(-1, x.shape[-1])
            return rows[rng.permutation(len(rows))[: self._per_image]].T.unflatten(
                0, self._sum.shape
            )
        x = pad_image(x, attribute(node, "pads"))
        kernel, dilations = attribute(node, "weight").shape[2:], attribute(node, "dilations")
        for i, stride in enumerate(attribute(node, "strides")):
            x = x.unfold(2 + i, (kernel[i] - 1) * dilations[i] + 1, stride)[..., :: dilations[i]]
        places = (len(x), *x.shape[2:4])
        chosen = rng.permutation(int(np.prod(places)))[: self._per_image]
        batch, row, column = map(torch.from_numpy, np.unravel_index(chosen, places))
        return x[batch, :, row, column].reshape(len(chosen), len(self._sum), -1).permute(1, 2, 0)

    @property
    def mean(self) -> Tensor:
        assert self._origin is not None
        return self._origin[..., 0] + (self._sum / self.count).float()

    @property
    def covariance(self) -> Tensor:
        self._update()
        offset = (self._sum / self.count).float()
        return self._products / self.count - offset[..., None] * offset[:, None]


@dataclass(frozen=True)
class Statistics:
    histograms: dict[ir.Value, Histogram]
    moments: dict[ir.Node, Moments]


def gather(
    graph: ir.Graph, task: Task, feeds: Sequence[list[Array]], wanted: set[ir.Value]
) -> Statistics:
    histograms = {
        result(n): Histogram(useful_range(result(n))) for n in graph if result(n) in wanted
    }
    moments = {node: Moments(node) for node in graph if node.op_type in ("Conv", "Linear")}

    def in_photo(values: Values, gradients: Values) -> tuple[list[Sample], dict[ir.Node, Tensor]]:
        # Seeded by the photo, so that the lanes' timing changes nothing.
        rng = np.random.default_rng(zlib.crc32(next(iter(values.values())).numpy().tobytes()))
        return [h.sample(values[v], gradients[v], rng) for v, h in histograms.items()], {
            n: m.windows(values[source(n)], rng) for n, m in moments.items() if source(n) in values
        }

    for samples, windows in with_gradients(in_photo, graph, task, feeds, "Calibrating"):
        for histogram, sample in zip(histograms.values(), samples, strict=True):
            histogram.add(*sample)
        for node, found in windows.items():
            moments[node].add(found)
    return Statistics(histograms, {node: m for node, m in moments.items() if m.count})


def useful_range(value: ir.Value) -> tuple[float, float]:
    """The values that a tensor can take and that its reader can tell apart."""
    user = only_user(value)
    while user is not None and user.op_type in VIEWS:
        user = only_user(result(user))
    made, read = _range(value.producer(), RESULT_BOUNDS), _range(user, FLAT_OUTSIDE)
    low, high = np.clip(read, *made)
    return float(low), float(high)


def _range(node: ir.Node | None, table: dict[str, tuple[float, float]]) -> tuple[float, float]:
    if node is not None and node.op_type == "Clip":
        return attribute(node, "low"), attribute(node, "high")
    return table.get(node.op_type if node else "", (-np.inf, np.inf))
