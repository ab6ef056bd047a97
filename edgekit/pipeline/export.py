"""`edgekit export`: write each file beside its target, check it, and only then name it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from torch import nn

from edgekit.data.detections import Limits, limit_details
from edgekit.errors import InputError
from edgekit.files import StrPath, refuse_overwriting, staging_folder
from edgekit.info import Task
from edgekit.networks.loading import load_source
from edgekit.networks.source import Source, SourceKeywords, SourceOptions
from edgekit.noise import hushed
from edgekit.pipeline.calibration_data import choose_photos
from edgekit.pipeline.conversion import WRITERS, Format
from edgekit.pipeline.export_job import ExportJob, StagedFile, file_name
from edgekit.pipeline.int8_search import Verdict, find_plans
from edgekit.pipeline.layer_report import LayerRow, plot_layers, report_layers
from edgekit.pipeline.leftovers import find_leftovers
from edgekit.pipeline.shipped_plans import load_plan
from edgekit.runtimes.session import TensorSpec, is_model_file
from edgekit.runtimes.timing import median_latencies

TIMING_SECONDS = 0.25
FILE_NAME = re.compile(r'[^.\x00-\x1f<>:"/\\|?*][^\x00-\x1f<>:"/\\|?*]{0,100}')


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
    # How an INT8 file was judged and, if asked for, what each of its layers costs.
    verdict: Verdict | None
    layers: list[LayerRow] | None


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
    # A detector's.
    limits: Limits | None
    files: list[ExportedFile]
    # Of each format, the file that was fastest here.
    recommended: dict[Format, Path]
    # Whether INT8 comes from the plan that ships with the weights, rather than from `data`.
    shipped_plan: bool
    layer_plot: Path | None
    leftovers: list[Path]


def export(
    source: StrPath | nn.Module,
    *,
    int8: bool = False,
    data: StrPath | None = None,
    images: StrPath | None = None,
    max_drop: float = 1.0,
    integer_only: bool = False,
    layers: bool = False,
    format: Format | None = None,
    out: StrPath = "exports",
    name: str | None = None,
    min_score: float | None = None,
    max_overlap: float | None = None,
    max_boxes: int | None = None,
    **keywords: Unpack[SourceKeywords],
) -> Export:
    """Write `source` into `out`: NAME.tflite, NAME.onnx and, with `int8`, their INT8 twins.

    Either all of the files appear, or none does.
    """
    int8 = int8 or integer_only
    formats, folder = _formats(format, integer_only), Path(out)
    if not int8 and (data or layers):
        raise InputError(f"--{'data' if data else 'layers'} is for INT8 files. Add --int8.")
    if not 0 < max_drop <= 100:
        raise InputError(f"--max-drop must be above 0 and at most 100 points; got {max_drop}.")
    with hushed():
        loaded = load_source(source, SourceOptions.of(**keywords))
        name = name or loaded.info.name
        if not FILE_NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot be a file's name. Choose another with --name.")
        limits = limit_details(
            loaded.info, min_score=min_score, max_overlap=max_overlap, max_boxes=max_boxes
        )
        shipped = _shipped_plans(loaded, integer_only) if int8 and data is None else None
        targets = [folder / file_name(name, kind, i) for kind in formats for i in {False, int8}]
        _refuse_targets(targets, loaded)
        with staging_folder(folder) as staging:
            root = Path(images) if images else None
            photos = choose_photos(Path(data), root, loaded.info, staging) if data else None
            job = ExportJob(loaded, name, limits, photos, staging)
            staged = [job.stage_float(kind) for kind in formats]
            plans = {}
            if photos:
                settings = photos, max_drop, integer_only, staging
                plans = find_plans(job.graph, job.info, formats, staged[0].session, *settings)
            elif shipped:
                plans = {k: load_plan(shipped, k, job.graph, job.info, max_drop) for k in formats}
            staged += [job.stage_int8(kind, plan) for kind, plan in plans.items()]
            files = _describe(staged, job, folder, layers)
            plot = folder / f"{name}-layers.png" if layers else None
            if plot:
                plot_layers(plot, {f.path.name: f.layers for f in files if f.layers})
            for file in staged:
                file.path.replace(folder / file.path.name)
        leftovers = find_leftovers([path for path in folder.iterdir() if is_model_file(path)])
    info, slowest_first = job.info, sorted(files, key=lambda file: -file.latency_ms)
    return Export(
        name=name,
        task=info.task,
        weights=loaded.weights_origin,
        weights_hash=info.weights_hash,
        labels=info.labels,
        terms=info.terms,
        inputs=staged[0].session.inputs,
        outputs=staged[0].session.outputs,
        limits=Limits.of(info) if info.task == "detect" else None,
        files=files,
        recommended={file.format: file.path for file in slowest_first},
        shipped_plan=shipped is not None,
        layer_plot=plot,
        leftovers=leftovers,
    )


def _formats(format: Format | None, integer_only: bool) -> list[Format]:
    if format not in (None, *WRITERS):
        raise InputError(f"There is no format {format!r}. Use {' or '.join(WRITERS)}.")
    if integer_only and format == "onnx":
        raise InputError("--integer-only writes a .tflite. Leave out --format onnx.")
    return [format] if format else ["tflite"] if integer_only else list(WRITERS)


def _shipped_plans(source: Source, integer_only: bool) -> Path:
    if source.calibration is None or integer_only:
        raise InputError(
            "INT8 needs photos like those that the model will see, to calibrate on and to judge "
            "by. Add --data DIR; 250 are enough, and they need no labels."
        )
    return source.calibration


def _refuse_targets(targets: list[Path], source: Source) -> None:
    refuse_overwriting(targets, source.files)
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a folder. Choose another --out or --name.")


def _describe(
    staged: list[StagedFile], job: ExportJob, folder: Path, layers: bool
) -> list[ExportedFile]:
    feed = job.probes[-1].feed
    latencies = median_latencies([(file.session, feed) for file in staged], TIMING_SECONDS)
    files = []
    for file, latency in zip(staged, latencies, strict=True):
        assert file.session.info is not None
        details = file.session.info.details
        files.append(
            ExportedFile(
                path=folder / file.path.name,
                format=file.format,
                precision=details["precision"],
                size_bytes=file.path.stat().st_size,
                error=file.error,
                latency_ms=latency,
                oldest_runtime=details["oldest_runtime"],
                verdict=file.verdict,
                layers=report_layers(file, feed) if layers and file.verdict else None,
            )
        )
    return files
