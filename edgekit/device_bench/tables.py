"""A report as tables of text, which the terminal, Markdown and the page all show."""

import statistics
from collections.abc import Iterator
from dataclasses import astuple, dataclass

from edgekit.device_bench.results import DeviceRecord, Measurement, Moment, Report, threads_text
from edgekit.device_bench.units import figure, megabytes

SHOWN_OPERATORS = 12
SHOWN_MOMENTS = 10


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    # The columns after these hold numbers.
    text_columns: int = 1
    lines: tuple[str, ...] = ()
    # The page puts these after its charts.
    is_detail: bool = False


def tabulate(report: Report) -> Iterator[Table]:
    for device in report.devices:
        results = [r for r in report.results if r.device == device.name]
        measured = [result for result in results if result.latency]
        if not device.machine:
            continue
        yield _overview(device, measured)
        if framed := [result for result in measured if result.frame]:
            yield _frames(device, framed)
        yield from (_operators(result) for result in measured if result.operators)
        yield from (_timeline(result) for result in results if result.timeline)
    if report.budgets:
        rows = [["met" if v.passed else "MISSED", v.subject, v.summary] for v in report.budgets]
        yield Table("Budgets", ["Verdict", "Subject", "Figure"], rows, text_columns=3)


def describe_device(device: DeviceRecord) -> str:
    machine = device.machine
    assert machine
    parts = [machine.cpu, machine.cores and f"{machine.cores} cores", machine.architecture]
    parts += [machine.system, machine.governor and f"{machine.governor} governor"]
    if device.start_celsius is not None:
        parts.append(f"{device.start_celsius:.0f} C, at most {device.peak_celsius:.0f} C")
    return ", ".join(str(part) for part in parts if part)


def marks(result: Measurement) -> list[str]:
    raised = {
        "emulated": result.emulated,
        "noisy": result.noisy,
        "throttled": result.throttled,
        "wrong outputs": result.outputs_match is False,
    }
    return [mark for mark, is_raised in raised.items() if is_raised]


def _overview(device: DeviceRecord, results: list[Measurement]) -> Table:
    cells = [_overview_cells(result) for result in results]
    columns = [name for name in (cells or [{}])[0] if any(row[name] != "-" for row in cells)]
    title = device.name
    if len({result.threads for result in results}) == 1:
        columns.remove("Threads")
        title += f", {threads_text(results[0].threads)}"
    return Table(
        f"{title}: {describe_device(device)}",
        columns,
        [[row[name] for name in columns] for row in cells],
        lines=tuple(dict.fromkeys(_remarks(device, results))),
    )


def _overview_cells(result: Measurement) -> dict[str, str]:
    latency, accuracy = result.latency, result.accuracy
    assert latency
    return {
        "File": result.file + "".join(f" ({mark})" for mark in marks(result)),
        "Threads": str(result.threads),
        "Median ms": figure(latency.median_ms),
        "+/-": f"{latency.uncertainty:.0%}",
        "p90 ms": figure(latency.p90_ms),
        "p95 ms": figure(latency.p95_ms if latency.p90_ms is None else None),
        "p99 ms": figure(latency.p99_ms),
        "FPS": figure(latency.fps),
        "Frame ms": figure(result.frame.total_ms if result.frame else None),
        "Load ms": figure(result.load_ms),
        "RAM MB": megabytes(result.model_memory_bytes),
        "File MB": megabytes(result.size_bytes),
        "Score": f"{accuracy.percent:.1f}%" if accuracy else "-",
    }


def _remarks(device: DeviceRecord, results: list[Measurement]) -> Iterator[str]:
    for runtime in dict.fromkeys(result.runtime for result in results):
        own = [
            result.process_memory_bytes - result.model_memory_bytes
            for result in results
            if result.runtime == runtime
            and result.process_memory_bytes is not None
            and result.model_memory_bytes is not None
        ]
        memory = f", whose process takes {megabytes(max(own))} MB besides" if own else ""
        yield f"Run by {runtime}{memory}."
    if any(result.emulated for result in results):
        yield "Emulated: these timings and memory figures say nothing about real hardware."
    if compared := [r.output_difference for r in results if r.outputs_match]:
        yield (
            f"Outputs match this computer's in {len(compared)} of {len(results)}, "
            f"differing by at most {max(filter(None, compared), default=0):.2%}."
        )
    for result in results:
        name = f"{result.file}, {threads_text(result.threads)}"
        if result.accuracy:
            yield (
                f"Score is {result.accuracy.metric} over {result.accuracy.images} images, "
                "computed on this computer."
            )
        if result.noisy:
            yield f"Noisy: {name}: {', and '.join(result.noisy)}."
        if result.throttled:
            yield f"Throttled: {name}: {', '.join(result.throttled)}."
        yield from (f"{result.file}: {note}" for note in result.notes)
    yield from device.notes


def _frames(device: DeviceRecord, results: list[Measurement]) -> Table:
    columns = ["File", "Threads", "Decode", "Resize", "Run", "Postprocess", "Whole frame"]
    rows = [
        [result.file, str(result.threads), *map(figure, astuple(result.frame))]
        for result in results
        if result.frame
    ]
    return Table(f"A whole frame on {device.name}, median ms", columns, rows, is_detail=True)


def _operators(result: Measurement) -> Table:
    assert result.latency
    ranked = [(row.operator, row.count, row.share) for row in result.operators]
    if rest := ranked[SHOWN_OPERATORS:]:
        others = (f"{len(rest)} others", sum(row[1] for row in rest), sum(row[2] for row in rest))
        ranked[SHOWN_OPERATORS:] = [others]
    rows = [
        [name, str(count), f"{share:.1%}", f"{share * result.latency.median_ms:.3f}"]
        for name, count, share in ranked
    ]
    columns = ["Operator", "Count", "Share", "ms"]
    return Table(f"Operators of {result.title}", columns, rows, is_detail=True)


def _timeline(result: Measurement) -> Table:
    step = -(-len(result.timeline) // SHOWN_MOMENTS)
    spans = [result.timeline[at : at + step] for at in range(0, len(result.timeline), step)]
    first = _median(spans[0])
    rows = []
    for span in spans:
        hottest = max((moment.celsius for moment in span if moment.celsius), default=None)
        rows.append(
            [
                f"{span[-1].second:.0f}",
                figure(_median(span)),
                f"{_median(span) / first - 1:+.0%}" if first else "-",
                "-" if hottest is None else f"{hottest:.0f}",
                "yes" if any(moment.throttled for moment in span) else "no",
            ]
        )
    columns = ["Until s", "Median ms", "Change", "C", "Throttled"]
    return Table(f"Sustained run of {result.title}", columns, rows, 0, is_detail=True)


def _median(span: list[Moment]) -> float:
    return statistics.median(moment.median_ms for moment in span)
