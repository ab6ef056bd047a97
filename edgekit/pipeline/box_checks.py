"""Checking a detector's file, whose final boxes jump when a score or an overlap crosses a limit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.data.detections import Detections, Limits, detect
from edgekit.errors import CheckError
from edgekit.graph.detector import anchors_of
from edgekit.pipeline.conversion import WRITERS, Format
from edgekit.pipeline.verification import Probe
from edgekit.runtimes.session import Session, open_session

# Both sides decode the same maps, so only float32 rounding lies between them.
TOLERANCE = 1e-4


def checked_raw_twin(
    session: Session, graph: ir.Graph, kind: Format, probes: Sequence[Probe], scratch: Path
) -> Session:
    """The same graph without its last step, once `session` is seen to suppress its maps rightly.

    The twin's outputs are the source's, so they can be compared with it number by number.
    """
    assert session.info is not None
    file, limits = scratch / f".raw.{kind}", Limits.of(session.info)
    file.write_bytes(WRITERS[kind](graph, replace(session.info, task="raw")))
    twin = open_session(file)
    for probe in probes:
        encodings, scores = (output[0] for output in twin.run(probe.feed))
        expected = detect(encodings, scores, anchors_of(graph), limits)
        if not same_boxes(Detections.from_outputs(session.run(probe.feed)), expected, limits):
            raise CheckError(
                f"The .{kind} file's final boxes are not those of its maps, so nothing was "
                "written. --task raw exports the maps alone."
            )
    return twin


def same_boxes(found: Detections, expected: Detections, limits: Limits) -> bool:
    if len(found) != len(expected) or not np.allclose(
        found.scores, expected.scores, atol=TOLERANCE
    ):
        return False
    if len(found) == limits.max_boxes:
        # Of boxes that tie for the last place, any may be kept.
        expected = expected[expected.scores > expected.scores[-1] + TOLERANCE]
    ours, theirs = (np.column_stack([d.boxes, d.classes, d.scores]) for d in (found, expected))
    matches = np.isclose(ours, theirs[:, None], TOLERANCE, TOLERANCE).all(2)
    return bool(matches.any(1).all())
