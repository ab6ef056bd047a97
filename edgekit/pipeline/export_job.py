"""One export in progress: its graph, and its checked files, still in a staging folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgekit.data.fingerprints import abridge
from edgekit.errors import CheckError
from edgekit.graph.ends import has_added_softmax
from edgekit.graph.passes import optimize
from edgekit.networks.source import Source
from edgekit.pipeline.box_checks import checked_raw_twin
from edgekit.pipeline.calibration_data import Photos
from edgekit.pipeline.conversion import WRITERS, Format, count_work, to_graph
from edgekit.pipeline.divergence import first_divergence
from edgekit.pipeline.int8_search import Plan, Verdict
from edgekit.pipeline.probes import make_probes
from edgekit.pipeline.verification import FLOAT_TOLERANCE, largest_error
from edgekit.runtimes.session import Session, open_session

PROBED_PHOTOS = 2
# For a plan judged elsewhere, on made-up scenes: this catches a broken file, not a lost point.
SHIPPED_PLAN_TOLERANCE = 0.25


@dataclass(frozen=True)
class StagedFile:
    path: Path
    format: Format
    graph: ir.Graph
    session: Session
    error: float
    verdict: Verdict | None = None


def file_name(name: str, kind: Format, int8: bool) -> str:
    return f"{name}{'-int8' if int8 else ''}.{kind}"


class ExportJob:
    def __init__(
        self,
        source: Source,
        name: str,
        details: dict[str, Any],
        photos: Photos | None,
        staging: Path,
    ) -> None:
        self._source, self._staging, self._has_photos = source, staging, photos is not None
        self._read = to_graph(source)
        details = count_work(source, self._read) | details
        self.info = replace(source.info, name=name, seen=abridge(source.info.seen), details=details)
        probed = [feed[0][0] for feed in photos.judging[:PROBED_PHOTOS]] if photos else []
        self.probes = make_probes(source, has_added_softmax(self._read), probed)
        self.graph = self._read.clone()
        optimize(self.graph)

    def stage_float(self, kind: Format) -> StagedFile:
        staged = self._stage(kind, self.graph, None)
        if staged.error > FLOAT_TOLERANCE:
            graphs = self._read, self.graph
            where = first_divergence(self._source, *graphs, kind, self.probes, self._staging)
            raise _difference(staged, f"The first to diverge is {where}.")
        return staged

    def stage_int8(self, kind: Format, plan: Plan) -> StagedFile:
        staged = self._stage(kind, plan.graph, plan.verdict)
        if not self._has_photos and staged.error > SHIPPED_PLAN_TOLERANCE:
            raise _difference(staged, "Calibrate it here instead, with --data DIR.")
        return staged

    def _stage(self, kind: Format, graph: ir.Graph, verdict: Verdict | None) -> StagedFile:
        path = self._staging / file_name(self.info.name, kind, verdict is not None)
        details = self.info.details | {"precision": "int8" if verdict else "float32"}
        path.write_bytes(WRITERS[kind](graph, replace(self.info, details=details)))
        session = compared = open_session(path)
        if self.info.task == "detect":
            compared = checked_raw_twin(session, graph, kind, self.probes, self._staging)
        # INT8 is calibrated for photos like the user's, so that is where its error means most.
        probes = self.probes[-PROBED_PHOTOS:] if verdict and self._has_photos else self.probes
        error = largest_error(compared, probes, self.info.task == "classify")
        return StagedFile(path, kind, graph, session, error, verdict)


def _difference(staged: StagedFile, advice: str) -> CheckError:
    return CheckError(
        f"{staged.path.name} differs from the source by {staged.error:.2g} of its largest output, "
        f"so nothing was written. {advice}"
    )
