"""Each layer's share of the INT8 error beside its time, for a model that misbehaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.graph.builder import Builder
from edgekit.graph.nodes import Array, attributes, layer, result, shape, size
from edgekit.graph.rewriting import prune
from edgekit.info import ModelInfo
from edgekit.pipeline.conversion import WRITERS
from edgekit.pipeline.export_job import StagedFile
from edgekit.progress import track
from edgekit.runtimes.session import Session, open_session
from edgekit.runtimes.timing import median_latencies

SECONDS_PER_TIMING = 0.04
COLOURS = {"INT8": "tab:blue", "dynamic": "tab:green", "float": "tab:orange"}


@dataclass(frozen=True)
class LayerRow:
    path: str
    precision: str
    # Of the error that INT8 everywhere would cause.
    error_share: float
    # With the activations and conversions that follow the layer.
    ms: float


def report_layers(file: StagedFile, feed: list[Array]) -> list[LayerRow]:
    """XNNPACK's profile names no layers, so each is timed as what it adds to those before it."""
    assert file.verdict is not None
    layers, nodes = {entry.path: entry for entry in file.verdict.layers}, list(file.graph)
    starts = [i for i, node in enumerate(nodes) if layer(node) in layers]
    starts = [
        i for n, i in enumerate(starts) if n == 0 or layer(nodes[i]) != layer(nodes[starts[n - 1]])
    ]
    times = dict.fromkeys(layers, 0.0)
    scratch = file.path.with_name(f".part.{file.format}")
    runs: list[tuple[Session, list[Array]]] = []
    for start, end in zip(track(starts, "Timing layers"), [*starts[1:], len(nodes)], strict=True):
        scratch.write_bytes(
            WRITERS[file.format](_first_nodes(file.graph, end), ModelInfo("part", "raw"))
        )
        runs = [*runs[-1:], (open_session(scratch), feed)]
        *before, after = median_latencies(runs, SECONDS_PER_TIMING)
        times[layer(nodes[start])] += max(0.0, after - sum(before))
    return [
        LayerRow(path or "forward", e.precision, e.error_share, times[path])
        for path, e in layers.items()
    ]


def _first_nodes(whole: ir.Graph, count: int) -> ir.Graph:
    """The graph so far. One element of each unfinished tensor is an output, to keep it computed."""
    graph = whole.clone()
    kept, rest = list(graph)[:count], list(graph)[count:]
    graph.outputs.clear()
    graph.outputs.extend(result(node) for node in kept if node.op_type == "Output")
    b = Builder(graph)
    for node in kept:
        value = result(node)
        if node.op_type != "Constant" and any(user in rest for user in value.consumers()):
            sizes = [1] * len(shape(value))
            if size(value) > 1:
                grid = {k: v for k, v in attributes(node).items() if k in ("int8", "step", "zero")}
                value = b.add("Slice", [value], sizes, starts=[0] * len(sizes), steps=sizes, **grid)
            graph.outputs.append(b.unary("Output", value))
    graph.remove(rest, safe=True)
    prune(graph)
    return graph


def plot_layers(path: Path, reports: Mapping[str, list[LayerRow]]) -> None:
    from edgekit.pipeline.charts import figure_at

    tallest = max(map(len, reports.values()))
    with figure_at(path, 8 * len(reports), min(60, 1.5 + 0.16 * tallest)) as figure:
        panels = figure.subfigures(1, len(reports), squeeze=False)[0]
        for panel, (name, rows) in zip(panels, reports.items(), strict=True):
            errors, times = panel.subplots(1, 2, sharey=True)
            colours = [COLOURS[row.precision] for row in rows]
            paths = [row.path for row in rows]
            errors.barh(paths, [100 * row.error_share for row in rows], color=colours)
            times.barh(paths, [row.ms for row in rows], color=colours)
            errors.set(xlabel="% of the error with INT8 everywhere", ylim=(len(rows), -1))
            errors.tick_params("y", labelsize=7)
            times.set(xlabel="ms")
            panel.suptitle(f"{name}: INT8 in blue, dynamic range in green, float in orange")
