"""Each stage's feature maps. A stage is a model's run of layers at one resolution."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.export import ExportedProgram

from edgekit.errors import InputError
from edgekit.networks.source import Source
from edgekit.runtimes.onnx_runtime import OnnxSession

Maps = NDArray[np.float32]


class _Stages:
    """At each resolution, keeps the outermost layer's maps; of its siblings, the last one's."""

    def __init__(self, height: int, width: int) -> None:
        self._height, self._width = height, width
        self._kept: dict[int, tuple[list[str], Maps]] = {}

    def _is_picture(self, height: int, width: int) -> bool:
        expected = height * self._width / self._height
        return 1 < height < self._height and abs(width - expected) <= 2

    def offer(self, path: list[str], value: Any) -> None:
        if getattr(value, "ndim", 0) != 4 or len(value) != 1:
            return
        maps = np.asarray(value)[0]
        if not self._is_picture(*maps.shape[1:]):
            maps = maps.transpose(2, 0, 1)
        if not self._is_picture(*maps.shape[1:]):
            return
        kept = self._kept.get(maps.shape[1])
        if kept is None or len(path) < len(kept[0]) or path[:-1] == kept[0][:-1]:
            # A later layer may work in place.
            self._kept[maps.shape[1]] = (path, maps.astype(np.float32))

    def __iter__(self) -> Iterator[tuple[str, Maps]]:
        for _, (path, maps) in sorted(self._kept.items(), reverse=True):
            yield ".".join(path), maps


class _Watcher(torch.fx.Interpreter):
    stages: _Stages

    def run_node(self, node: torch.fx.Node) -> Any:
        value = super().run_node(node)
        if node.op == "call_function":
            self.stages.offer([node.name], value.detach() if torch.is_tensor(value) else None)
        return value


@torch.no_grad()
def stage_maps(source: Source, image: Maps) -> dict[str, Maps]:
    """[C, H, W] by the layer's name, finest first, for a normalised [1, C, H, W] image."""
    stages, model = _Stages(*image.shape[2:]), source.model
    if isinstance(model, onnx.ModelProto):
        _watch_onnx(model, image, stages)
    elif isinstance(model, ExportedProgram):
        watcher = _Watcher(model.module())
        watcher.stages = stages
        watcher.run(torch.tensor(image), enable_io_processing=False)
    else:
        _watch_module(model, torch.tensor(image), stages)
    if not (found := dict(stages)):
        raise InputError(f"No layer of {source.info.name} returns maps. Leave out --features.")
    return found


def _watch_module(model: nn.Module, image: Tensor, stages: _Stages) -> None:
    def record(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if torch.is_tensor(output):
            stages.offer(name.split("."), output.detach())

    layers = [(name, layer) for name, layer in model.named_modules() if name]
    hooks = [layer.register_forward_hook(partial(record, name)) for name, layer in layers]
    try:
        model(image)
    finally:
        for hook in hooks:
            hook.remove()


def _watch_onnx(model: onnx.ModelProto, image: Maps, stages: _Stages) -> None:
    watched = onnx.ModelProto()
    watched.CopyFrom(model)
    maps = {v.name: v for v in model.graph.value_info if len(v.type.tensor_type.shape.dim) == 4}
    made = (name for node in model.graph.node for name in node.output)
    watched.graph.output.extend(maps[name] for name in made if name in maps)
    outputs = OnnxSession(watched.SerializeToString(), 1).run([image])
    for value, output in zip(watched.graph.output, outputs, strict=True):
        stages.offer([value.name], output)
