"""Sources that are already a graph: .pt2 and .onnx files."""

import hashlib
import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from torch.export import ExportedProgram

from edgekit.errors import EdgekitError, InputError, first_line
from edgekit.info import METADATA_KEY, ModelInfo
from edgekit.networks.checkpoint import hash_weights
from edgekit.networks.limits import check_input_shapes, check_weight_bytes
from edgekit.networks.source import Source, SourceOptions

Shapes = tuple[tuple[int, ...], ...]

# The first version in which a weight need not also be listed as an input.
SEPARATE_WEIGHTS_IR_VERSION = 4


def _settle_shapes(
    path: Path, declared: Sequence[Sequence[int | None]], options: SourceOptions
) -> Shapes:
    """A batch of one, and the user's sizes for those that the file leaves open (None)."""
    given = options.input_shapes or [tuple(shape[1:]) for shape in declared]
    if len(given) != len(declared):
        raise InputError(f"{path} has {len(declared)} inputs. Give --input-shape once for each.")
    shapes = []
    for own, wanted in zip(declared, given, strict=True):
        shown = ",".join(str(size or "?") for size in own)
        if None in wanted:
            raise InputError(f"{path} leaves its input size open ({shown}). Add --input-shape.")
        shape = (1, *filter(None, wanted))
        if len(own) != len(shape) or any(
            a not in (None, b) for a, b in zip(own, shape, strict=True)
        ):
            raise InputError(
                f"{path} is fixed to an input of {shown}, not {','.join(map(str, shape))}. "
                "Save it again with a batch of 1 and the size that you need."
            )
        shapes.append(shape)
    check_input_shapes(shapes)
    return tuple(shapes)


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot load {path}: {first_line(error)}. Save or copy it again.")


def load_pt2(path: Path, options: SourceOptions) -> Source:
    check_weight_bytes(path.stat().st_size, path)
    try:
        _refuse_pickles(path)
        with path.open("rb") as file:
            program = torch.export.load(file)
    except EdgekitError:
        raise
    except Exception as error:
        raise _unreadable(path, error) from error
    _refuse_training_mode(program, path)
    names = program.graph_signature.user_inputs
    examples = [node.meta.get("val") for node in program.graph.nodes if node.name in names]
    if len(examples) != len(names) or any(
        getattr(example, "dtype", None) != torch.float32 for example in examples
    ):
        raise InputError(f"{path} has inputs that are not float32 tensors. Save it with such.")
    declared = [[s if isinstance(s, int) else None for s in example.shape] for example in examples]
    shapes = _settle_shapes(path, declared, options)
    if any(None in shape for shape in declared):
        try:
            program = torch.export.export(program.module(), tuple(map(torch.zeros, shapes)))
        except Exception as error:
            raise InputError(
                f"{path} does not take an input of {shapes}: {first_line(error)}. "
                "Give another --input-shape."
            ) from error
    info = ModelInfo(path.stem, "raw", weights_hash=hash_weights(program.state_dict))
    return Source(program, info, shapes, path.name, [path])


def _refuse_pickles(path: Path) -> None:
    """torch.export.load unpickles freely whatever is not a plain tensor."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            pickled = "/aotinductor/" in name
            if name.endswith(("_weights_config.json", "_constants_config.json")):
                entries = json.loads(archive.read(name))["config"].values()
                pickled = any(e["use_pickle"] or "_obj_" in e["path_name"] for e in entries)
            elif name.endswith(".pt") and (content := archive.read(name)):
                pickled = (
                    torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)) != []
                )
            if pickled:
                raise InputError(
                    f"{path} holds objects that run code as they load. Give the model as "
                    "file.py:factory instead."
                )


def _refuse_training_mode(program: ExportedProgram, path: Path) -> None:
    for node in program.graph.nodes:
        if schema := getattr(node.target, "_schema", None):
            given = dict(zip((a.name for a in schema.arguments), node.args, strict=False))
            drops = given.get("train") and given.get("p")
            if drops or (given.get("training") and given.get("running_mean") is not None):
                raise InputError(
                    f"{path} was saved in training mode. Call model.eval() before "
                    "torch.export.export, and save it again."
                )


def load_onnx(path: Path, options: SourceOptions) -> Source:
    check_weight_bytes(path.stat().st_size, path)
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        outside = [
            onnx.external_data_helper.ExternalDataInfo(tensor).location
            for tensor in model.graph.initializer
            if onnx.external_data_helper.uses_external_data(tensor)
        ]
        files = [path, *(path.parent / name for name in sorted(set(outside)))]
        check_weight_bytes(sum(file.stat().st_size for file in files), path)
        onnx.load_external_data_for_model(model, str(path.parent))
    except EdgekitError:
        raise
    except Exception as error:
        raise _unreadable(path, error) from error
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is not a whole ONNX model. Save or copy it again.")
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise InputError(f"{path} is one of edgekit's exports. Give the model that it came from.")
    shapes = _fix_inputs(model, path, options)
    digest = hashlib.sha256()
    for tensor in model.graph.initializer:
        digest.update(tensor.SerializeToString())
    info = ModelInfo(path.stem, "raw", weights_hash=digest.hexdigest()[:12])
    return Source(
        onnx.shape_inference.infer_shapes(model, data_prop=True), info, shapes, path.name, files
    )


def _fix_inputs(model: onnx.ModelProto, path: Path, options: SourceOptions) -> Shapes:
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)
    model.ir_version = max(model.ir_version, SEPARATE_WEIGHTS_IR_VERSION)
    types = [value.type.tensor_type for value in graph.input]
    if any(kind.elem_type != onnx.TensorProto.FLOAT for kind in types):
        raise InputError(f"{path} has inputs that are not float32. Give the float model.")
    declared = [[d.dim_value if d.dim_value > 0 else None for d in t.shape.dim] for t in types]
    shapes = _settle_shapes(path, declared, options)
    for kind, shape in zip(types, shapes, strict=True):
        for dimension, size in zip(kind.shape.dim, shape, strict=True):
            dimension.dim_value = size
    # Shapes that were recorded for the open sizes are inferred again.
    del graph.value_info[:]
    for value in graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value <= 0:
                dimension.Clear()
    return shapes
