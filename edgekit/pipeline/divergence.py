"""Finding the first layer at which a file departs from its source."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from edgekit.graph.builder import Builder
from edgekit.graph.interpreter import Interpreter
from edgekit.graph.nodes import Array, layer, result
from edgekit.info import ModelInfo
from edgekit.networks.running import source_runner
from edgekit.networks.source import Source
from edgekit.pipeline.conversion import WRITERS, Format
from edgekit.pipeline.verification import FLOAT_TOLERANCE, Probe, relative_error
from edgekit.runtimes.session import open_session


def first_divergence(
    source: Source,
    read: ir.Graph,
    exported: ir.Graph,
    kind: Format,
    probes: Sequence[Probe],
    scratch: Path,
) -> str:
    found = (_divergence(source, read, exported, kind, probe, scratch) for probe in probes)
    return next(filter(None, found), "the model's own forward, outside its layers")


def _divergence(
    source: Source, read: ir.Graph, exported: ir.Graph, kind: Format, probe: Probe, scratch: Path
) -> str | None:
    """`read` is the graph before any rewrite. Both steps are checked: reading, then writing."""
    with torch.no_grad():
        values = {v.name: t.numpy() for v, t in Interpreter(read).run(probe.feed).items()}
    for path, expected in _module_outputs(source, probe):
        candidates = [values[result(n).name] for n in read if layer(n) == path]
        errors = [relative_error(c, expected) for c in candidates if c.shape == expected.shape]
        if errors and min(errors) > FLOAT_TOLERANCE:
            return f"layer {path}"
    tapped = exported.clone()
    tapped.outputs.clear()
    tapped.remove([node for node in tapped if node.op_type == "Output"], safe=True)
    nodes = [n for n in tapped if result(n).name in values and n.op_type != "Constant"]
    tapped.outputs.extend([Builder(tapped).unary("Output", result(node)) for node in nodes])
    file = scratch / f"tapped.{kind}"
    file.write_bytes(WRITERS[kind](tapped, ModelInfo("tapped", "raw")))
    found = open_session(file).run(probe.feed)
    for node, tensor in zip(nodes, found, strict=True):
        if relative_error(tensor, values[result(node).name]) > FLOAT_TOLERANCE:
            return f"layer {layer(node) or 'at the top level'} ({node.op_type})"
    return None


def _module_outputs(source: Source, probe: Probe) -> list[tuple[str, Array]]:
    """What each innermost module returns, in the order that they run."""
    if not isinstance(source.model, nn.Module):
        return []
    outputs: list[tuple[str, Array]] = []
    leaves = {
        m: path for path, m in source.model.named_modules() if path and not list(m.children())
    }

    def record(module: nn.Module, arguments: Any, output: Any) -> None:
        if torch.is_tensor(output):
            outputs.append((leaves[module], output.detach().float().numpy().copy()))

    hooks = [module.register_forward_hook(record) for module in leaves]
    source_runner(source)(probe.source_feed)
    for hook in hooks:
        hook.remove()
    return outputs
