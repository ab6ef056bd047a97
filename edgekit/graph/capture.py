"""From PyTorch to ONNX, by PyTorch's own exporter."""

import dataclasses
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from edgekit.errors import InputError, first_line
from edgekit.graph.resampling import RESAMPLING_EQUATION

CAPTURE_OPSET = 20
UNKNOWN_PREFIX = "unknown:"
DIVISOR_ARGUMENT = 6

aten = torch.ops.aten
# During translation its functions take the exporter's symbolic tensors, not what they declare.
op: Any = onnxscript.opset18
RESAMPLERS = (
    aten.adaptive_avg_pool2d.default,
    aten._adaptive_avg_pool2d.default,
    *(
        getattr(getattr(aten, name), overload)
        for name in (
            "upsample_nearest2d",
            "_upsample_nearest_exact2d",
            "upsample_bilinear2d",
            "_upsample_bilinear2d_aa",
            "upsample_bicubic2d",
            "_upsample_bicubic2d_aa",
        )
        for overload in ("default", "vec")
    ),
)


def trace(module: nn.Module, examples: Sequence[torch.Tensor]) -> ExportedProgram:
    try:
        with torch.no_grad():
            return torch.export.export(module, tuple(examples), strict=False)
    except Exception as error:
        where = _failing_layer(module, error)
        if "DataDependent" in type(error).__name__ or "data-dependent" in str(error):
            raise InputError(
                f"Cannot export {where}: its control flow or shapes depend on the data. "
                "Rewrite that step with fixed shapes, for example with torch.where."
            ) from error
        raise InputError(
            f"PyTorch cannot trace {where}: {first_line(error)}. Run with --verbose for details."
        ) from error


def output_names(program: ExportedProgram) -> list[str]:
    """A dict's keys or a named tuple's fields; otherwise output, or output_0, output_1, ..."""
    spec = program.call_spec.out_spec
    leaves, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(spec.num_leaves), spec))
    names = []
    path: Any
    for path, _ in leaves:
        parts = [str(dataclasses.astuple(key)[0]) for key in path]
        named = any(not isinstance(key, pytree.SequenceKey) for key in path)
        names.append("_".join(parts if named else ["output", *parts]))
    arguments = [spec.arg for spec in program.graph_signature.output_specs][-len(names) :]
    return [n for n, a in zip(names, arguments, strict=True) if getattr(a, "value", 0) is not None]


def to_onnx(program: ExportedProgram) -> ir.Model:
    """An operator that has no translation is kept as a marker, so that all can be listed."""
    table: dict[Any, Any] = {target: _as_matrices(target) for target in RESAMPLERS}
    table[aten.adaptive_max_pool2d.default] = _adaptive_max_pool
    pools = program.graph.find_nodes(op="call_function", target=aten.avg_pool2d.default)
    if any(call.args[DIVISOR_ARGUMENT:] not in ((), (None,)) for call in pools):
        # PyTorch's own translation ignores divisor_override.
        table[aten.avg_pool2d.default] = _as_matrices(aten.avg_pool2d.default)
    _settle_strides(program)
    while True:
        try:
            exported = torch.onnx.export(
                program,
                opset_version=CAPTURE_OPSET,
                custom_translation_table=table,
                optimize=False,
                verbose=False,
            )
            assert exported is not None
            return exported.model
        except Exception as error:
            node = _failing_node(error)
            if node is None or node.target in table:
                cause = first_line(_causes(error)[-1])
                raise InputError(f"PyTorch cannot translate this model: {cause}.") from error
            table[node.target] = _as_marker(node)


def _settle_strides(program: ExportedProgram) -> None:
    """Attention's strides differ between the exporter's passes, which breaks the views after it."""
    graph, attention = program.graph, aten.scaled_dot_product_attention.default
    for call in graph.find_nodes(op="call_function", target=attention):
        users, layout = list(call.users), {"memory_format": torch.contiguous_format}
        with graph.inserting_after(call):
            copy = graph.call_function(aten.clone.default, (call,), layout)
        copy.meta = dict(call.meta)
        for user in (user for user in users if user.op != "output"):
            user.replace_input_with(call, copy)
    for call in graph.find_nodes(op="call_function", target=aten.view.default):
        call.target = aten.reshape.default
    program.graph_module.recompile()


def _as_matrices(target: Any) -> Callable[..., Any]:
    def translate(x: Any, *arguments: Any, **keywords: Any) -> Any:
        height, width = x.shape[2:]
        # Sending each basis vector through the operator reveals its matrix.
        tall = torch.eye(height).view(1, height, height, 1).expand(-1, -1, -1, width)
        wide = torch.eye(width).view(1, width, 1, width).expand(-1, -1, height, -1)
        rows = _by_chunks(target, tall, arguments, keywords, axis=3)
        columns = _by_chunks(target, wide, arguments, keywords, axis=2)
        # Each has picked up the sum of the other's first line, which is 1 for an average.
        if abs((gain := float(rows[:, 0].sum())) - 1) > 1e-5:
            rows /= gain
        matrices = [op.Constant(value=ir.tensor(m.T.numpy().copy())) for m in (rows, columns)]
        return op.Einsum(x, *matrices, equation=RESAMPLING_EQUATION)

    return translate


def _adaptive_max_pool(x: Any, sides: Sequence[int]) -> Any:
    """Uneven windows become even ones by repeating their last element."""
    kernel, batched = [], len(x.shape) == 4
    for axis, length, count in zip((-2, -1), x.shape[-2:], sides, strict=True):
        cells = torch.arange(count)[:, None]
        starts, ends = cells * length // count, -(-(cells + 1) * length // count)
        kernel.append(int((ends - starts).max()))
        picked = torch.minimum(starts + torch.arange(kernel[-1]), ends - 1)
        x = op.Gather(x, op.Constant(value_ints=picked.flatten().tolist()), axis=axis)
    planes = x if batched else op.Unsqueeze(x, [0])
    # The reader refuses a model that uses the indices.
    maxima, indices = op.MaxPool(planes, kernel_shape=kernel, strides=kernel)
    return maxima if batched else op.Squeeze(maxima, [0]), indices


def _by_chunks(
    target: Any, basis: torch.Tensor, arguments: Any, keywords: Any, axis: int
) -> torch.Tensor:
    chunks = (target(chunk.contiguous(), *arguments, **keywords) for chunk in basis.split(16, 1))
    return torch.cat([chunk.select(axis, 0)[0].clone() for chunk in chunks])


def _as_marker(node: torch.fx.Node) -> Callable[..., Any]:
    expected = node.meta.get("val")

    def translate(*arguments: Any, **keywords: Any) -> Any:
        def marker() -> Any:
            # Any node would do that takes many inputs and a text.
            operands = [a for a in pytree.tree_leaves(arguments) if isinstance(a, ir.Value)]
            return op.Einsum(*operands, equation=f"{UNKNOWN_PREFIX}{node.target}")

        return [marker() for _ in expected] if isinstance(expected, list | tuple) else marker()

    return translate


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *(_causes(error.__cause__) if error.__cause__ else [])]


def _locals(error: BaseException, name: str) -> list[Any]:
    frames = (f for cause in _causes(error) for f, _ in traceback.walk_tb(cause.__traceback__))
    return [frame.f_locals[name] for frame in frames if name in frame.f_locals]


def _failing_node(error: BaseException) -> torch.fx.Node | None:
    if not any(re.search("translating node", str(cause)) for cause in _causes(error)):
        return None
    nodes = [node for node in _locals(error, "node") if isinstance(node, torch.fx.Node)]
    return nodes[-1] if nodes else None


def _failing_layer(module: nn.Module, error: BaseException) -> str:
    paths = {id(child): path for path, child in module.named_modules()}
    running = [child for child in _locals(error, "self") if id(child) in paths]
    innermost = running[-1] if running else module
    path, kind = paths[id(innermost)], type(innermost).__name__
    return f"layer {path} ({kind})" if path else f"the model ({kind})"
