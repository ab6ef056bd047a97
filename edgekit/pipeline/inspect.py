"""`edgekit inspect`."""

import os
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from edgekit.errors import InputError, first_line
from edgekit.files import StrPath
from edgekit.info import Preprocessing, Task
from edgekit.networks.source import SourceKeywords, SourceOptions
from edgekit.runtimes.contents import Contents, Port, read_contents
from edgekit.runtimes.session import is_model_file, open_session

if TYPE_CHECKING:
    from torch import nn

    from edgekit.runtimes.litert import LiteRTSession

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Delegation:
    """How XNNPACK takes a .tflite file on this computer."""

    partitions: int
    # How often each operator is left to LiteRT's slower kernels.
    declined: dict[str, int]


@dataclass(frozen=True)
class Inspection:
    format_version: int
    name: str
    format: str
    # True for a source, which is described by the file that `export` would write.
    is_preview: bool
    size_bytes: int
    precision: str
    inputs: list[Port]
    outputs: list[Port]
    parameters: int
    multiply_adds: int | None
    operators: dict[str, int]
    # These come from edgekit's own metadata, which other tools' files lack.
    task: Task | None = None
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = ()
    weights_hash: str | None = None
    oldest_runtime: str | None = None
    terms: str | None = None
    xnnpack: Delegation | None = None
    # Why the runtime here refuses the file, if it does.
    load_error: str | None = None


def inspect(source: "StrPath | nn.Module", **source_keywords: Unpack[SourceKeywords]) -> Inspection:
    """Describe a .tflite or .onnx file of any tool, or a source as it would be exported."""
    options = SourceOptions.of(**source_keywords)
    if isinstance(source, str | os.PathLike) and is_model_file(path := Path(source)):
        contents = read_contents(path, options.input_shapes)
        if options == SourceOptions(input_shapes=options.input_shapes):
            return _of_file(contents)
        # Another tool's .onnx is also a source, which those options can describe.
        if contents.info or contents.format != "onnx":
            raise InputError(f"{path} is a finished file. Leave out all options but --input-shape.")
    from edgekit.pipeline.export import export

    with tempfile.TemporaryDirectory() as folder:
        export(source, out=folder, format="tflite", **source_keywords)
        [path] = Path(folder).glob("*.tflite")
        return replace(_of_file(read_contents(path)), is_preview=True)


def _of_file(contents: Contents) -> Inspection:
    result = Inspection(
        format_version=FORMAT_VERSION,
        name=contents.path.name,
        format=contents.format,
        is_preview=False,
        size_bytes=contents.size_bytes,
        precision="quantized" if contents.quantized else "float",
        inputs=contents.inputs,
        outputs=contents.outputs,
        parameters=contents.parameters,
        multiply_adds=contents.multiply_adds,
        operators=contents.operators,
    )
    if info := contents.info:
        result = replace(
            result,
            precision=info.details.get("precision", result.precision),
            task=info.task,
            preprocessing=info.preprocessing,
            labels=info.labels,
            weights_hash=info.weights_hash,
            oldest_runtime=info.details.get("oldest_runtime"),
            terms=info.terms or None,
        )
    if contents.format != "tflite":
        return result
    try:
        session = cast("LiteRTSession", open_session(contents.path))
    except InputError as error:
        # Such as a custom operator for an accelerator. What the file holds is still worth showing.
        return replace(result, load_error=first_line(error.__cause__ or error))
    partitions, declined = session.delegation()
    return replace(result, xnnpack=Delegation(partitions, dict(Counter(declined).most_common())))
