"""Walking an ONNX model: constants are computed, and every other node is converted."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from edgekit.errors import InputError, first_line
from edgekit.graph.builder import DOMAIN, Builder, new_value
from edgekit.graph.capture import UNKNOWN_PREFIX
from edgekit.graph.nodes import END_LAYER, START_LAYER, Shape, attribute, size
from edgekit.graph.onnx_import import arithmetic, movement, products, windows  # noqa: F401
from edgekit.graph.onnx_import.call import CONVERTERS, Call, UnsupportedError

OLDEST_READ_DIRECTLY = 13
LAYERS_LISTED = 8
# Stands for the result of an operator that was refused.
_REFUSED = object()


def upgraded(model: onnx.ModelProto) -> ir.Model:
    """Before opset 13 some operators meant something else; ONNX's converter knows what."""
    opset = max(o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
    if opset < OLDEST_READ_DIRECTLY:
        try:
            model = onnx.version_converter.convert_version(model, OLDEST_READ_DIRECTLY)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise InputError(
                f"Cannot upgrade this model from opset {opset}: {first_line(error)}. "
                "Export it again with opset 13 or newer."
            ) from error
    return ir.from_proto(model)


def read_onnx(
    model: ir.Model, input_shapes: Sequence[Shape], names: Sequence[str] | None = None
) -> ir.Graph:
    """The graph of `model`, with outputs called `names`. Refuses with all that is unsupported."""
    RemoveUnusedNodesPass()(InlinePass()(model).model)
    fed = [value for value in model.graph.inputs if not value.is_initializer()]
    inputs = [new_value(str(v.name), s) for v, s in zip(fed, input_shapes, strict=True)]
    graph = ir.Graph(inputs, [], nodes=[], opset_imports={DOMAIN: 1}, name="main")
    b = Builder(graph, START_LAYER)
    known = {old: b.unary("Input", new) for old, new in zip(fed, inputs, strict=True)}
    reader = _Reader(graph, dict(model.opset_imports), known)
    results = reader.read(model.graph)
    if reader.refused:
        raise InputError(_refusal(reader.refused))
    b.layer = END_LAYER
    taken = {value.name for value in inputs}
    names = names or [str(value.name) for value in model.graph.outputs]
    for name, found in zip(names, results, strict=True):
        # Outputs get nodes of their own, so that no rewrite can merge or rename them.
        output = b.unary("Output", b.value(found))
        output.name = f"{name}_output" if name in taken else name
        taken.add(output.name)
        graph.outputs.append(output)
    return graph


class _Reader:
    def __init__(self, graph: ir.Graph, opsets: dict[str, int], known: dict[ir.Value, Any]) -> None:
        self._graph, self._opsets, self._known = graph, opsets, known
        self.refused: dict[str, list[str]] = defaultdict(list)

    def read(self, body: ir.Graph) -> list[Any]:
        for node in body:
            call = Call(node, [self._look_up(v) for v in node.inputs], Builder(self._graph))
            call.b.layer = _layer_of(node)
            try:
                results = self._results(call)
            except UnsupportedError as reason:
                name = _untranslated(node) or node.op_type
                self.refused[f"{name} {reason}".strip()].append(call.b.layer)
                results = self._stand_ins(call)
            self._known.update(zip(node.outputs, results, strict=False))
        return [self._look_up(value) for value in body.outputs]

    def _look_up(self, value: ir.Value | None) -> Any:
        if value is None:
            return None
        if value not in self._known and value.const_value is not None:
            return value.const_value.numpy()
        return self._known[value]

    def _results(self, call: Call) -> Sequence[Any]:
        node, arguments = call.node, call.arguments
        if _untranslated(node):
            raise UnsupportedError
        if node.op_type == "Constant" and "value" in node.attributes:
            return [call.setting("value")]
        if node.op_type in ("If", "Loop", "Scan"):
            if node.op_type != "If" or not isinstance(arguments[0], np.ndarray):
                raise UnsupportedError("(control flow that depends on the data)")
            return self.read(call.setting("then_branch" if arguments[0].all() else "else_branch"))
        standard = node.domain in ("", "ai.onnx") and not node.op_type.startswith("Random")
        if standard and not any(map(_is_computed, arguments)):
            return self._evaluate(call)
        if not standard or node.op_type not in CONVERTERS:
            raise UnsupportedError
        if any(argument is _REFUSED for argument in arguments):
            return self._stand_ins(call)
        found = CONVERTERS[node.op_type](call)
        results = found if isinstance(found, tuple) else (found,)
        if any(
            output.uses() or output.is_graph_output() for output in node.outputs[len(results) :]
        ):
            raise UnsupportedError("with its further outputs in use")
        return [_unless_empty(value) for value in results]

    def _evaluate(self, call: Call) -> list[Any]:
        proto = ir.to_proto(call.node)
        feed = {name: a for name, a in zip(proto.input, call.arguments, strict=False) if name}
        try:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(proto, opsets=self._opsets).run(None, feed)
        except Exception as error:
            raise UnsupportedError(f"on constants ({first_line(error)})") from error
        return [r if isinstance(r, list) else np.asarray(r) for r in results]

    def _stand_ins(self, call: Call) -> list[Any]:
        """Values of the right shape, so that reading goes on and finds the other refusals."""
        return [
            call.b.add("Refused", [], v.shape.numpy())
            if v.shape is not None and v.shape.is_static()
            else _REFUSED
            for v in call.node.outputs
        ]


def _untranslated(node: ir.Node) -> str:
    """The PyTorch operator that this node is capture's marker for, if it is one."""
    return str(attribute(node, "equation", "")).partition(UNKNOWN_PREFIX)[2]


def _is_computed(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_is_computed, argument))
    return isinstance(argument, ir.Value) or argument is _REFUSED


def _unless_empty(value: Any) -> Any:
    if isinstance(value, ir.Value) and value.shape is not None and size(value) == 0:
        return np.zeros(value.shape.numpy(), np.float32)
    return value


def _layer_of(node: ir.Node) -> str:
    scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes")
    if scopes is None:
        return node.name or ""
    # The last entry names the operator; the one before it, the innermost module.
    return str(["", *ast.literal_eval(scopes)[:-1]][-1])


def _refusal(refused: dict[str, list[str]]) -> str:
    lines = ["This model has operators that cannot be exported:"]
    for operator, layers in refused.items():
        unique = list(dict.fromkeys(layer or "the model's own forward" for layer in layers))
        more = f" and {len(unique) - LAYERS_LISTED} more" if len(unique) > LAYERS_LISTED else ""
        lines.append(f"  {operator}, in {', '.join(unique[:LAYERS_LISTED])}{more}")
    return "\n".join([*lines, "Replace them, or export the part of the model before them."])
