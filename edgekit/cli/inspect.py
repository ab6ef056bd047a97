"""edgekit inspect"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from edgekit.cli import source_options as about
from edgekit.cli.common import Json, Verbose, show, show_json, table

if TYPE_CHECKING:
    from edgekit.info import Preprocessing
    from edgekit.pipeline.inspect import Inspection
    from edgekit.runtimes.contents import Port

SHOWN_LABELS = 8


def inspect(
    source: about.SourceOrFile,
    weights: about.Weights = None,
    input_shape: about.InputShape = None,
    mean: about.Mean = None,
    std: about.Std = None,
    labels: about.Labels = None,
    resize: about.ResizeRule = None,
    task: about.TaskName = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show a model's inputs, outputs, size, cost and operators."""
    keywords = about.source_keywords(weights, input_shape, mean, std, labels, resize, task)
    from edgekit.pipeline.inspect import inspect

    result = inspect(source, **keywords)
    if json:
        return show_json(result)
    facts = table("", "", text_columns=2)
    facts.show_header = False
    for name, text in _facts(result):
        if text:
            facts.add_row(name, text)
    declined = result.xnnpack.declined if result.xnnpack else {}
    operators = table("Operator", "Count", *["Not in XNNPACK"] * bool(declined))
    for name, count in result.operators.items():
        operators.add_row(name, str(count), *[str(declined.get(name, ""))] * bool(declined))
    title = f"{source}, as export would write {result.name}" if result.is_preview else source
    show(title, facts, "", operators)


def _facts(result: "Inspection") -> Iterator[tuple[str, str | None]]:
    yield "File", f"{result.format}, {result.precision}, {result.size_bytes:,} bytes"
    yield "Task", result.task or "not stated: another tool made this file"
    yield from (("Input", _port(port)) for port in result.inputs)
    yield from (("Output", _port(port)) for port in result.outputs)
    yield "Preprocessing", _preprocessing(result.preprocessing)
    if result.labels:
        more = ", ..." * (len(result.labels) > SHOWN_LABELS)
        yield "Labels", f"{len(result.labels)}: {', '.join(result.labels[:SHOWN_LABELS])}{more}"
    yield "Parameters", f"{result.parameters:,}"
    if result.multiply_adds is not None:
        yield "Multiply-adds", f"{result.multiply_adds:,} ({2 * result.multiply_adds:,} FLOPs)"
    elif any(port.is_open for port in result.inputs):
        yield "Multiply-adds", "unknown while an input's size is open (see --input-shape)"
    else:
        yield "Multiply-adds", "unknown: the shapes in the file do not settle them"
    if result.xnnpack:
        count, declined = result.xnnpack.partitions, ", ".join(result.xnnpack.declined)
        taken = f"will not take {declined}" if declined else "takes every operator"
        yield "XNNPACK", f"{count} partition{'s' * (count != 1)}; {taken}"
    yield "Does not load", result.load_error
    yield "Oldest runtime", result.oldest_runtime
    yield "Weights hash", result.weights_hash
    yield "Terms", result.terms


def _port(port: "Port") -> str:
    from edgekit.runtimes.contents import describe_shape

    text = f"{port.name}: {port.dtype} {describe_shape(port.shape)}"
    if port.quantization:
        text += f", scale {port.quantization[0]:.6g}, zero point {port.quantization[1]}"
    return text


def _preprocessing(rule: "Preprocessing | None") -> str:
    if rule is None:
        return "not stated"
    crop = f" ({rule.crop_fraction:.1%} of the short side)" if rule.resize == "crop" else ""
    mean, std = (", ".join(f"{value:.4g}" for value in row) for row in (rule.mean, rule.std))
    return (
        f"{'grey' if rule.channels == 1 else 'RGB'}, {rule.resize}{crop} to {rule.width} wide and "
        f"{rule.height} high, {rule.interpolation}\nInside the file: mean {mean}; std {std}"
    )
