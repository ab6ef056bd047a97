"""INT8 plans that were judged beforehand, for shipped weights whose photos cannot ship.

A plan is the quantized graph itself, so it does not depend on the PyTorch that captured it.
"""

import json
from dataclasses import asdict
from pathlib import Path

import onnx
import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.files import write_atomically
from edgekit.graph.ends import has_added_softmax
from edgekit.info import ModelInfo
from edgekit.pipeline.closeness import Loss
from edgekit.pipeline.conversion import Format
from edgekit.pipeline.int8_search import Layer, Plan, Verdict


def _subject(graph: ir.Graph, info: ModelInfo) -> str:
    """What a plan holds for."""
    rule = info.preprocessing
    reads = rule and [rule.height, rule.width, rule.mean, rule.std]
    return json.dumps([info.weights_hash, reads, has_added_softmax(graph)])


def save_plan(folder: Path, kind: Format, plan: Plan, info: ModelInfo) -> None:
    proto = ir.to_proto(plan.graph)
    record = {"subject": _subject(plan.graph, info), "verdict": asdict(plan.verdict)}
    proto.doc_string = json.dumps(record)
    write_atomically(folder / f"{kind}.plan", proto.SerializeToString())


def load_plan(
    folder: Path, kind: Format, graph: ir.Graph, info: ModelInfo, max_drop: float
) -> Plan:
    proto = onnx.GraphProto.FromString((folder / f"{kind}.plan").read_bytes())
    record = json.loads(proto.doc_string)
    fields = record["verdict"]
    loss, layers = Loss(**fields["loss"]), [Layer(**layer) for layer in fields["layers"]]
    if record["subject"] != _subject(graph, info) or loss.bound > max_drop:
        raise InputError(
            "The INT8 plan that ships with these weights was made for the default options and "
            f"may lose {loss.bound:.2g} points. For another, give photos with --data DIR."
        )
    return Plan(ir.from_proto(proto), Verdict(**fields | {"loss": loss, "layers": layers}))
