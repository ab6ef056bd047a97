"""Running a graph in PyTorch, which gives every intermediate value. INT8 is simulated."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor

from edgekit.graph.builder import slice_ranges, window_coverage
from edgekit.graph.grids import Grid, grid_of, is_int8
from edgekit.graph.nodes import Array, attributes, inputs, result, shape

Settings = dict[str, Any]
# Sees each node's result, and returns the tensor that the rest of the graph gets instead.
Observer = Callable[[ir.Node, Tensor], Tensor]


def pad_image(x: Tensor, pads: Sequence[int], value: float = 0.0) -> Tensor:
    return F.pad(x, (pads[1], pads[3], pads[0], pads[2]), value=value) if any(pads) else x


def _conv(s: Settings, x: Tensor) -> Tensor:
    pads = list(s["pads"])
    x, padding = (x, pads[:2]) if pads[:2] == pads[2:] else (pad_image(x, pads), [0, 0])
    return F.conv2d(x, s["weight"], s["bias"], s["strides"], padding, s["dilations"], s["groups"])


def _average_pool(s: Settings, x: Tensor) -> Tensor:
    coverage = window_coverage(x.shape[2:], s["kernel"], s["strides"], s["pads"])
    pooled = F.avg_pool2d(pad_image(x, s["pads"]), s["kernel"], s["strides"])
    return pooled / torch.from_numpy(coverage).float()


def _normalize(s: Settings, x: Tensor) -> Tensor:
    function = F.layer_norm if s["centre"] else F.rms_norm
    return function(x, list(x.shape[s["axis"] :]), eps=s["epsilon"])


def _resize(s: Settings, x: Tensor) -> Tensor:
    if s["mode"] == "repeat":
        return F.interpolate(x, s["shape"][2:], mode="nearest-exact")
    return F.interpolate(x, s["shape"][2:], mode="bilinear", align_corners=s["mode"] == "aligned")


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda s, *operands: function(*operands).float()


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda s, x: function(x, list(s["axes"]), keepdim=True)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    **{
        name: _plain(getattr(torch, name.lower()))
        for name in (
            *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Rsqrt", "Sigmoid"),
            *("Sign", "Sin", "Sqrt", "Tanh", "Add", "Sub", "Mul", "Div", "Pow", "MatMul"),
            *("Greater", "Max", "Min"),
        )
    },
    **{n: _plain(getattr(F, n.lower())) for n in ("Elu", "HardSigmoid", "HardSwish", "Silu")},
    **{name: _reduction(getattr(torch, name.lower())) for name in ("Mean", "Sum", "Amax", "Amin")},
    "Affine": lambda s, x: torch.addcmul(s["shift"], x, s["scale"]),
    "ArgMax": lambda s, x: x.argmax(s["axis"], keepdim=True).float(),
    "AveragePool": _average_pool,
    "Clip": lambda s, x: x.clamp(s["low"], s["high"]),
    "Concat": lambda s, *parts: torch.cat(parts, s["axis"]),
    "Constant": lambda s: s["value"],
    "Conv": _conv,
    "ConvTranspose": lambda s, x: F.conv_transpose2d(
        x, s["weight"].transpose(0, 1), s["bias"], s["strides"]
    ),
    "Equal": _plain(torch.eq),
    "Expand": lambda s, x: x.expand(s["shape"]),
    "Gelu": lambda s, x: F.gelu(x, approximate=s["approximate"]),
    "Input": lambda s, x: x,
    "LeakyRelu": lambda s, x: F.leaky_relu(x, s["alpha"]),
    "Linear": lambda s, x: F.linear(x, s["weight"], s["bias"]),
    "MaxPool": lambda s, x: F.max_pool2d(
        pad_image(x, s["pads"], -np.inf), s["kernel"], s["strides"]
    ),
    "Normalize": _normalize,
    "Output": lambda s, x: x,
    "Pad": lambda s, x: F.pad(x, np.reshape(s["pads"], (2, -1)).T[::-1].ravel().tolist()),
    "Pixels": lambda s, x: x.permute(0, 3, 1, 2).float(),
    "PRelu": lambda s, x, slope: torch.where(x > 0, x, x * slope),
    "Reshape": lambda s, x: x.reshape(s["shape"]),
    "Resize": _resize,
    "Slice": lambda s, x: x[s["slices"]],
    "Softmax": lambda s, x: x.softmax(s["axis"]),
    "Take": lambda s, x: x.index_select(s["axis"], s["indices"]),
    "Transpose": lambda s, x: x.permute(list(s["perm"])),
    "Where": lambda s, condition, chosen, other: torch.where(condition != 0, chosen, other),
}


def settings_of(node: ir.Node, **changes: Any) -> Settings:
    settings: Settings = {"shape": shape(result(node))}
    for name, value in (attributes(node) | changes).items():
        settings[name] = torch.tensor(value) if isinstance(value, np.ndarray) else value
    if "weight_steps" in settings:
        weight = settings["weight"]
        settings["weight"] = weight * settings["weight_steps"].view(-1, *[1] * (weight.ndim - 1))
    if node.op_type == "Conv":
        settings["weight"] = settings["weight"].contiguous(memory_format=torch.channels_last)
    if node.op_type == "Slice":
        settings["slices"] = tuple(slice(r.start, r.stop, r.step) for r in slice_ranges(node))
    return settings


class Interpreter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._steps = [(node, inputs(node), settings_of(node)) for node in graph]

    def run(
        self, feed: Sequence[Array], observer: Observer | None = None
    ) -> dict[ir.Value, Tensor]:
        values = {v: torch.tensor(a) for v, a in zip(self._graph.inputs, feed, strict=True)}
        for node, operands, settings in self._steps:
            tensors = [values[value] for value in operands]
            if is_int8(node) and node.op_type != "Pixels":
                tensors = [
                    tensor if is_int8(value.producer()) else on_grid(tensor, grid_of(value))
                    for value, tensor in zip(operands, tensors, strict=True)
                ]
            tensor = OPERATORS[node.op_type](settings, *tensors)
            tensor = observer(node, tensor) if observer else tensor
            values[result(node)] = (
                on_grid(tensor, grid_of(result(node))) if is_int8(node) else tensor
            )
        return values


def on_grid(tensor: Tensor, grid: Grid) -> Tensor:
    steps = tensor.mul(1 / grid.step).round_().clamp_(-128 - grid.zero, 127 - grid.zero)
    return steps.mul_(grid.step)


def by_channel(tensor: Tensor, axis: int) -> Tensor:
    """[positions, channels]."""
    return tensor.movedim(axis, -1).reshape(-1, tensor.shape[axis])
