"""A detector's last step, in standard operators, with the outputs of the TFLite file."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgekit.data.detections import OUTPUT_NAMES, Floats, Limits
from edgekit.exporters.onnx.emitter import Emitter


def append_suppression(
    e: Emitter, raw: list[onnx.ValueInfoProto], anchors: Floats, limits: Limits
) -> list[onnx.ValueInfoProto]:
    """Decode and suppress the raw outputs. Returns the graph's new outputs."""
    encodings, scores = (output.name for output in raw)
    offsets, log_sizes = (e.emit("Slice", encodings, [at], [at + 2], [2]) for at in (0, 2))
    centres = e.emit("Add", e.emit("Mul", offsets, anchors[:, 2:]), anchors[:, :2])
    halves = e.emit("Mul", e.emit("Exp", log_sizes), anchors[:, 2:] / 2)
    boxes = e.emit("Concat", e.emit("Sub", centres, halves), e.emit("Add", centres, halves), axis=2)

    by_class = e.emit("Transpose", scores, perm=[0, 2, 1])
    # ONNX keeps scores above the threshold; TFLite keeps those at it too.
    threshold = np.nextafter(np.array([limits.min_score], np.float32), np.float32(-1))
    overlap = np.array([limits.max_overlap], np.float32)
    # Rows of (image, class, anchor).
    kept = e.emit("NonMaxSuppression", boxes, by_class, [limits.max_boxes], overlap, threshold)

    # A row of (box, class, score) for each, then rows of zeros: the shapes stay fixed.
    chosen = e.emit(
        "Gather",
        e.emit("Squeeze", boxes, [0]),
        e.emit("Gather", kept, np.array(2, np.int64), axis=1),
    )
    classes = e.emit("Cast", e.emit("Gather", kept, [1], axis=1), to=TensorProto.FLOAT)
    best = e.emit("Unsqueeze", e.emit("GatherND", by_class, kept), [1])
    rows = e.emit("Concat", chosen, classes, best, axis=1)
    rows = e.emit("Concat", rows, np.zeros((limits.max_boxes, 6), np.float32), axis=0)
    ranking = e.emit(
        "TopK", e.emit("Gather", rows, np.array(5, np.int64), axis=1), [limits.max_boxes]
    )
    e.nodes[-1].output.append(order := f"{ranking}_order")
    rows = e.emit("Unsqueeze", e.emit("Gather", rows, order), [0])

    for name, columns in zip(OUTPUT_NAMES, ([0, 1, 2, 3], 4, 5), strict=False):
        e.emit("Gather", rows, np.array(columns, np.int64), axis=2, output=name)
    count = e.emit("Min", e.emit("Shape", kept, end=1), [limits.max_boxes])
    e.emit("Cast", count, to=TensorProto.FLOAT, output=OUTPUT_NAMES[3])
    ends = zip(OUTPUT_NAMES, limits.output_shapes, strict=True)
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ends]
