"""Rounding a layer's weights so that its output changes least, rather than each weight."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.grids import Grid
from edgekit.graph.nodes import Array, along, attribute
from edgekit.quantize.statistics import Moments

BLOCK = 64
DAMPING = 0.01
# Leaves room in an int32 for the sum of products beside the bias.
LARGEST_BIAS = 2**29
# Below this share of the result's step, the runtimes' fixed-point multipliers underflow.
FINEST_PRODUCT = 2.0**-26


@dataclass(frozen=True)
class RoundedWeights:
    integers: Array
    steps: Array
    bias: Array

    @property
    def real(self) -> Array:
        return np.asarray(self.integers * along(self.steps, 0, self.integers.ndim))


def round_weights(
    node: ir.Node, moments: Moments | None, limit: int, before: Grid, after: Grid
) -> RoundedWeights:
    weight, bias = attribute(node, "weight"), attribute(node, "bias")
    rows = weight.reshape(len(weight), -1)
    # A dead channel's weights vanish, but its bias must still fit an int32.
    floor = np.maximum(np.abs(bias) / LARGEST_BIAS, after.step * FINEST_PRODUCT) / before.step
    steps = np.maximum(np.abs(rows).max(1) / limit, floor).astype(np.float32)
    exact = torch.from_numpy(rows / steps[:, None])
    if moments is None:
        rounded = exact.round()
    else:
        # [groups, blocks, outputs, inputs]
        sizes = (attribute(node, "groups", 1), len(rows) // attribute(node, "groups", 1), -1)
        blocks = exact.reshape(*sizes, moments.mean.shape[1]).transpose(1, 2)
        covariance = _regularised(moments.covariance, moments.count, before.step)
        rounded = _compensated(blocks.flatten(0, 1), covariance, limit).reshape(blocks.shape)
        rounded = rounded.transpose(1, 2).reshape(exact.shape)
        # What rounding changes on average goes into the bias.
        drift = (exact - rounded).reshape(sizes) @ moments.mean.reshape(sizes[0], -1, 1)
        bias = bias + steps * drift.flatten().numpy()
    return RoundedWeights(rounded.numpy().astype(np.int8).reshape(weight.shape), steps, bias)


def _regularised(covariance: Tensor, samples: int, input_step: float) -> Tensor:
    """Few samples show correlations that are not there, so those are trusted in proportion."""
    width = covariance.shape[-1]
    variances = covariance.diagonal(dim1=1, dim2=2).clamp(min=0)
    trust = samples / (samples + 2 * width)
    floor = DAMPING * variances.mean(1, keepdim=True) + input_step**2 / 12
    matrix = trust * covariance + torch.diag_embed((1 - trust) * variances + floor)
    return matrix / floor[..., None]


def _compensated(weights: Tensor, covariance: Tensor, limit: int) -> Tensor:
    """Round input by input, and let the inputs to come make up for each error.

    This is Babai's nearest plane, known for networks as GPTQ. `weights` is [groups, outputs,
    inputs], in steps.
    """
    # The loudest inputs are rounded first, which here means from the end.
    order = covariance.diagonal(dim1=1, dim2=2).sum(0).argsort()
    factor, failed = torch.linalg.cholesky_ex(covariance[:, order][:, :, order], upper=True)
    if failed.any():
        return weights.round()
    pull = (factor / factor.diagonal(dim1=1, dim2=2)[..., None]).numpy()
    exact = weights[..., order].mT.contiguous().numpy()
    errors = np.zeros_like(exact)
    for end in range(exact.shape[1], 0, -BLOCK):
        start = max(0, end - BLOCK)
        later = torch.from_numpy(pull[:, start:end, end:]) @ torch.from_numpy(errors[:, end:])
        wanted = exact[:, start:end] + later.numpy()
        for i in reversed(range(start, end)):
            aim = (
                wanted[:, i - start]
                + (pull[:, i, None, i + 1 : end] @ errors[:, i + 1 : end])[:, 0]
            )
            errors[:, i] = exact[:, i] - np.clip(np.rint(aim), -limit, limit)
    return torch.from_numpy(np.rint(exact - errors)).mT[..., order.argsort()]
