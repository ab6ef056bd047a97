"""Running a source as it is, in PyTorch or ONNX Runtime."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from numpy.typing import NDArray
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from edgekit.networks.source import Source

Runner = Callable[[Sequence[NDArray[Any]]], list[NDArray[Any]]]


def source_runner(source: Source) -> Runner:
    """A function from the model's own float inputs to its outputs, flattened in order."""
    if isinstance(source.model, onnx.ModelProto):
        from edgekit.runtimes.onnx_runtime import OnnxSession

        return OnnxSession(source.model.SerializeToString(), torch.get_num_threads()).run
    model = source.model.module() if isinstance(source.model, ExportedProgram) else source.model

    @torch.no_grad()
    def run(inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        outputs = model(*(torch.tensor(value).contiguous() for value in inputs))
        return [leaf.detach().numpy() for leaf in tree_leaves(outputs) if torch.is_tensor(leaf)]

    return run
