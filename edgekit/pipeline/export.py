"""`edgekit export`: write each file beside its target, check it, and only then name it."""

import re
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from torch import nn

from edgekit.data.detections import Limits, limit_details
from edgekit.data.fingerprints import abridge
from edgekit.errors import CheckError, InputError
from edgekit.files import StrPath, refuse_overwriting, staging_folder
from edgekit.graph.ends import has_added_softmax
from edgekit.graph.nodes import Array
from edgekit.graph.passes import optimize
from edgekit.info import Task
from edgekit.networks.loading import load_source
from edgekit.networks.source import SourceKeywords, SourceOptions
from edgekit.noise import hushed
from edgekit.pipeline.box_checks import checked_raw_twin
from edgekit.pipeline.conversion import WRITERS, Format, count_work, to_graph
from edgekit.pipeline.divergence import first_divergence
from edgekit.pipeline.leftovers import find_leftovers
from edgekit.pipeline.probes import make_probes
from edgekit.pipeline.verification import FLOAT_TOLERANCE, largest_error
from edgekit.runtimes.session import Session, TensorSpec, is_model_file, open_session

TIMING_SECONDS = 0.25
FILE_NAME = re.compile(r'[^\x00-\x1f<>:"/\\|?*]{1,200}')


@dataclass(frozen=True)
class ExportedFile:
    path: Path
    format: Format
    precision: str
    size_bytes: int
    # The largest difference from the source, as a share of the source's largest output.
    error: float
    # A quick median on one thread of this machine; `bench` measures properly.
    latency_ms: float
    oldest_runtime: str


@dataclass(frozen=True)
class Export:
    name: str
    task: Task
    weights: str
    weights_hash: str
    labels: tuple[str, ...]
    terms: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    files: list[ExportedFile]
    fastest: Path
    leftovers: list[Path]
    # A detector's.
    limits: Limits | None = None


def export(
    source: StrPath | nn.Module,
    *,
    format: Format | None = None,
    out: StrPath = "exports",
    name: str | None = None,
    min_score: float | None = None,
    max_overlap: float | None = None,
    max_boxes: int | None = None,
    **keywords: Unpack[SourceKeywords],
) -> Export:
    """Write `source` into `out` as NAME.tflite and NAME.onnx. Either all files appear, or none."""
    if format not in (None, *WRITERS):
        raise InputError(f"There is no format {format!r}. Use {' or '.join(WRITERS)}.")
    formats = [format] if format else list(WRITERS)
    folder = Path(out)
    with hushed():
        loaded = load_source(source, SourceOptions.of(**keywords))
        name = name or loaded.info.name
        if not FILE_NAME.fullmatch(name) or name.startswith("."):
            raise InputError(f"{name!r} cannot be a file's name. Choose another with --name.")
        limits = limit_details(
            loaded.info, min_score=min_score, max_overlap=max_overlap, max_boxes=max_boxes
        )
        refuse_overwriting([folder / f"{name}.{kind}" for kind in formats], loaded.files)
        with staging_folder(folder) as staging:
            read = to_graph(loaded)
            classifies = loaded.info.task == "classify"
            details = count_work(loaded, read) | limits | {"precision": "float32"}
            info = replace(loaded.info, name=name, seen=abridge(loaded.info.seen), details=details)
            probes = make_probes(loaded, has_added_softmax(read))
            graph = read.clone()
            optimize(graph)
            sessions, errors = {}, {}
            for kind in formats:
                file = staging / f"{name}.{kind}"
                file.write_bytes(WRITERS[kind](graph, info))
                sessions[file] = open_session(file)
                judged = sessions[file]
                if info.task == "detect":
                    judged = checked_raw_twin(judged, graph, kind, probes, staging)
                errors[file] = largest_error(judged, probes, classifies)
                if errors[file] > FLOAT_TOLERANCE:
                    where = first_divergence(loaded, read, graph, kind, probes[-1], staging)
                    raise CheckError(
                        f"{file.name} differs from the source by {errors[file]:.2g} of its largest "
                        f"output, so nothing was written. The first to diverge is {where}."
                    )
            latencies = _time(list(sessions.values()), probes[-1].feed)
            files = []
            for (file, session), latency in zip(sessions.items(), latencies, strict=True):
                assert session.info
                d = session.info.details
                files.append(
                    ExportedFile(
                        folder / file.name,
                        file.suffix[1:],
                        d["precision"],
                        file.stat().st_size,
                        errors[file],
                        latency,
                        d["oldest_runtime"],
                    )
                )
            for file in sessions:
                file.replace(folder / file.name)
        leftovers = find_leftovers([path for path in folder.iterdir() if is_model_file(path)])
    first = next(iter(sessions.values()))
    return Export(
        name,
        info.task,
        loaded.weights_origin,
        info.weights_hash,
        info.labels,
        info.terms,
        first.inputs,
        first.outputs,
        files,
        min(files, key=lambda f: f.latency_ms).path,
        leftovers,
        Limits.of(info) if info.task == "detect" else None,
    )


def _time(sessions: list[Session], feed: list[Array]) -> list[float]:
    samples: list[list[float]] = [[] for _ in sessions]
    deadline = time.perf_counter() + TIMING_SECONDS * len(sessions)
    while time.perf_counter() < deadline:
        for session, own in zip(sessions, samples, strict=True):
            # The first run of each turn refills the caches that the other files emptied.
            session.run(feed)
            started = time.perf_counter()
            session.run(feed)
            own.append(1000 * (time.perf_counter() - started))
    return [statistics.median(own) for own in samples]
