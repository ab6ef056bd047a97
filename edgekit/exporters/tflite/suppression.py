"""A detector's last step, as the custom operator that every TFLite runtime has built in."""

from flatbuffers import flexbuffers

from edgekit.data.detections import OUTPUT_NAMES, Floats, Limits
from edgekit.exporters.tflite.program import Operator, Program, Tensor, constant_tensor


def append_suppression(program: Program, anchors: Floats, limits: Limits) -> None:
    """Replace the raw outputs by the final boxes. The operator decodes as well."""
    encodings, scores = program.outputs
    options = {
        "num_classes": scores.shape[2],
        # The other mode is faster, but suppresses across classes.
        "use_regular_nms": True,
        "max_classes_per_detection": 1,
        "max_detections": limits.max_boxes,
        "detections_per_class": limits.max_boxes,
        "nms_score_threshold": float(limits.min_score),
        "nms_iou_threshold": float(limits.max_overlap),
        **{f"{axis}_scale": 1.0 for axis in "yxhw"},
    }
    ends = zip(OUTPUT_NAMES, limits.output_shapes, strict=True)
    program.outputs = [Tensor(shape, name=name) for name, shape in ends]
    operands = [encodings, scores, constant_tensor(anchors)]
    settings = bytes(flexbuffers.Dumps(options))
    program.operators.append(
        Operator("TFLite_Detection_PostProcess", operands, program.outputs, {}, settings)
    )
