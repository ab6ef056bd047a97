"""TFLite Model Metadata: what MediaPipe and Android's task libraries read from a file.

ai-edge-litert has no classes for this schema, so tables are written by the field numbers of
metadata_schema.fbs.
"""

import io
import zipfile
from typing import Any

import flatbuffers

from edgekit.exporters.tflite.program import Program
from edgekit.info import ModelInfo

METADATA_NAME = "TFLITE_METADATA"
LABELS_FILE = "labels.txt"

# Field number to value: bytes is one byte, a dict a table, a list a vector, an int an int32.
Table = dict[int, Any]

FEATURE, IMAGE, BOUNDING_BOX = b"\x01", b"\x02", b"\x03"
RGB, GRAYSCALE = b"\x01", b"\x02"
TENSOR_AXIS_LABELS, TENSOR_VALUE_LABELS = b"\x02", b"\x03"
BOUNDARIES = b"\x01"
# MediaPipe finds a detector's outputs by these names.
DETECTOR_OUTPUTS = ("location", "category", "score", "number of detections")


def model_metadata(program: Program, info: ModelInfo) -> bytes:
    inputs: list[Table] = [{0: tensor.name} for tensor in program.inputs]
    outputs: list[Table] = [{0: t.name, 3: {0: FEATURE, 1: {}}} for t in program.outputs]
    if info.preprocessing:
        colours = RGB if info.preprocessing.channels == 3 else GRAYSCALE
        inputs[0][3] = {0: IMAGE, 1: {0: colours}}
    if info.task in ("classify", "segment"):
        outputs[0][6] = [{0: LABELS_FILE, 2: TENSOR_AXIS_LABELS}]
    subgraph: Table = {2: inputs, 3: outputs}
    if info.task == "detect":
        for output, name in zip(outputs, DETECTOR_OUTPUTS, strict=True):
            output[0] = name
        for output in outputs[:3]:
            output[3][2] = {0: 2, 1: 2}  # The dimension that holds one box's values.
        # Where left, top, right and bottom are in a box.
        outputs[0][3] |= {0: BOUNDING_BOX, 1: {0: [1, 0, 3, 2], 1: BOUNDARIES}}
        outputs[1][6] = [{0: LABELS_FILE, 2: TENSOR_VALUE_LABELS}]
        subgraph[8] = [{0: "detection_result", 1: list(DETECTOR_OUTPUTS[:3])}]
    model: Table = {0: info.name, 2: info.weights_hash, 3: [subgraph], 5: info.terms, 7: "1.2.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())


def with_labels(content: bytes, info: ModelInfo) -> bytes:
    """Associated files travel in a ZIP archive at the end of the model."""
    if not info.labels:
        return content
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        lines = "".join(" ".join(label.splitlines()) + "\n" for label in info.labels)
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), lines)
    return file.getvalue()


def _write(builder: flatbuffers.Builder, value: Any) -> Any:
    """The offset of what was written, or a scalar as it is."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        items = [_write(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item, written in zip(value[::-1], items[::-1], strict=True):
            prepend = (
                builder.PrependInt32 if isinstance(item, int) else builder.PrependUOffsetTRelative
            )
            prepend(written)
        return builder.EndVector()
    if not isinstance(value, dict):
        return value
    fields = {number: _write(builder, field) for number, field in value.items()}
    builder.StartObject(max(fields, default=-1) + 1)
    for number, written in fields.items():
        if isinstance(value[number], bytes):
            builder.PrependUint8Slot(number, written[0], 0)
        elif isinstance(value[number], int):
            builder.PrependInt32Slot(number, written, 0)
        else:
            builder.PrependUOffsetTRelativeSlot(number, written, 0)
    return builder.EndObject()
