"""Benchmarking model files on this computer, on Linux boards and on Android phones."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from edgekit.data.images import is_stray
from edgekit.device_bench import documents
from edgekit.device_bench.addresses import parse_devices
from edgekit.device_bench.budgets import judge, parse_budgets
from edgekit.device_bench.fleet import run_on_host, run_together
from edgekit.device_bench.local import LocalDevice
from edgekit.device_bench.results import FORMAT_VERSION, Accuracy, Report
from edgekit.device_bench.sampling import DeviceBench, Plan, without_folders
from edgekit.device_bench.units import SECONDS, parse_quantity
from edgekit.device_bench.workload import Workload
from edgekit.errors import InputError
from edgekit.files import StrPath, refuse_overwriting, staging_folder, write_atomically
from edgekit.networks.source import SourceOptions
from edgekit.pipeline.leftovers import find_leftovers
from edgekit.runtimes.contents import read_contents
from edgekit.runtimes.session import is_model_file

EXPORTS = Path("exports")
MAX_THREADS = 256
MAX_SECONDS = 86_400


def bench(
    files: StrPath | Sequence[StrPath] = (),
    *,
    devices: str | Sequence[str] = "cpu",
    threads: int | Sequence[int] = 1,
    seconds: float = 4.0,
    sustain: str | float = 0,
    frame: StrPath | None = None,
    profile: bool = False,
    data: StrPath | None = None,
    images: StrPath | None = None,
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
    max_latency: str | Sequence[str] = (),
    max_memory: str | Sequence[str] = (),
    max_size: str | None = None,
    max_params: str | None = None,
    max_flops: str | None = None,
    html: StrPath | None = None,
    markdown: StrPath | None = None,
    csv: StrPath | None = None,
    python: str = "python3",
    benchmark_model: StrPath | None = None,
    timeout: float = 60.0,
) -> Report:
    """Measure `files`, or the models in those folders, or everything in exports/.

    A device or a file that fails is recorded in the report, beside what the others measured.
    `Report.check()` raises for those failures and for missed budgets.
    """
    given = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    program, photo = (Path(path) if path else None for path in (benchmark_model, frame))
    targets = parse_devices(_several(devices) or ["cpu"], python, program, timeout)
    budgets = parse_budgets(
        _several(max_latency), _several(max_memory), max_size, max_params, max_flops
    )
    paths = _find_files(given)
    input_shapes = SourceOptions.of(input_shape=input_shape).input_shapes
    workloads = [
        Workload.of(name, read_contents(path, input_shapes), photo)
        for name, path in zip(_distinct_names(paths), paths, strict=True)
    ]
    plan = Plan(
        workloads,
        threads=_thread_counts(threads),
        seconds=_duration(seconds, "--seconds", shortest=0.01),
        sustain=_duration(sustain, "--sustain", shortest=0),
        frame=photo is not None,
        profile=profile,
        exact_tail=any(budget.is_tail for budget in budgets),
        lenient=not any(path.is_file() for path in given),
    )
    asked = {documents.to_html: html, documents.to_markdown: markdown, documents.to_csv: csv}
    writers = {render: Path(path) for render, path in asked.items() if path}
    _check_outputs(writers.values(), [*paths, *map(Path, filter(None, (photo, program, data)))])

    is_host = [type(device) is LocalDevice for device in targets]
    references = run_on_host(workloads, timeout) if data or not all(is_host) else {}
    # Scoring runs in this process, so only files that just ran without a crash take part.
    scores, notes = _score(references.keys(), data, images) if data else ({}, [])
    benches = [
        DeviceBench(device, plan, None if here else references)
        for device, here in zip(targets, is_host, strict=True)
    ]
    run_together(benches)

    names = {workload.contents.path: workload.name for workload in workloads}
    report = Report(
        format_version=FORMAT_VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        devices=[done.record for done in benches],
        results=[case.result for done in benches for case in done.cases],
        notes=notes
        + [
            f"{names[path]} is left over from older weights. Export it again, or delete it."
            for path in find_leftovers(paths)
        ],
    )
    for result in report.results:
        result.accuracy = scores.get(result.file)
    report.budgets = list(judge(budgets, report))
    _write(report, writers.items())
    return report


def _several(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _thread_counts(threads: int | Sequence[int]) -> list[int]:
    counts = list(dict.fromkeys([threads] if isinstance(threads, int) else threads))
    if not counts or not all(1 <= count <= MAX_THREADS for count in counts):
        raise InputError(f"--threads takes counts from 1 to {MAX_THREADS}, such as 4 or 1,2,4.")
    return counts


def _duration(value: str | float, option: str, shortest: float) -> float:
    seconds = parse_quantity(str(value), SECONDS, option, "30, 90s or 10min")
    if not shortest <= seconds <= MAX_SECONDS:
        raise InputError(f"{option} must be from {shortest:g} to {MAX_SECONDS} seconds.")
    return seconds


def _find_files(given: list[Path]) -> list[Path]:
    paths = []
    for path in given or [EXPORTS]:
        if given and not path.is_dir():
            paths.append(path)
            continue
        found = [p for p in path.glob("*") if is_model_file(p) and not is_stray(p.name)]
        if not found:
            raise InputError(
                f"There is no .tflite or .onnx file in {path}{os.sep}. "
                "Run `edgekit export veloxnet --int8` first, or name the files."
            )
        paths += sorted(found, key=lambda file: (file.suffix.lower() != ".tflite", file.stem))
    return list({os.path.abspath(path): path for path in paths}.values())


def _distinct_names(paths: list[Path]) -> list[str]:
    """Each file's name, with only as many of its folders as tell it from the others."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    names = []
    for own in parts:
        depth = 1
        while sum(other[-depth:] == own[-depth:] for other in parts) > 1:
            depth += 1
        names.append("/".join(own[-depth:]).encode(errors="replace").decode())
    return names


def _check_outputs(outputs: Collection[Path], inputs: list[Path]) -> None:
    """Before measuring, so that a long run is not lost to a wrong path."""
    for path in outputs:
        if is_model_file(path) or path.is_dir():
            raise InputError(f"A report cannot be written to {path}. Give it a file of its own.")
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("Two reports would share one file. Give each its own.")
    refuse_overwriting(outputs, inputs)
    for path in outputs:
        with staging_folder(path.parent):
            pass


def _write(report: Report, writers: Iterable[tuple[Callable[[Report], str], Path]]) -> None:
    for render, path in writers:
        write_atomically(path, render(report).encode(errors="replace"))


def _score(
    workloads: Collection[Workload], data: StrPath, images: StrPath | None
) -> tuple[dict[str, Accuracy], list[str]]:
    """The scores by file, and why others have none. It is an error if none can be scored."""
    from edgekit.pipeline.evaluate import eval

    scores, notes = {}, []
    for workload in workloads:
        try:
            if not workload.contents.info:
                raise InputError("it is not edgekit's, so it names no classes.")
            result = eval(workload.contents.path, data, images=images)
        except InputError as error:
            notes.append(without_folders(f"{workload.name} has no score: {error}"))
            continue
        # Each task lists its headline score first.
        metric, percent = next(iter(result.scores.items()))
        if percent is not None:
            scores[workload.name] = Accuracy(metric, percent, result.images.scored)
    if notes and not scores:
        raise InputError(notes[0])
    return scores, notes
