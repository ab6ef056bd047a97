"""A report as Markdown, CSV or a page. Whatever a file is called, its name stays text."""

import csv
import io
import re
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from edgekit.device_bench.results import Measurement, Report
from edgekit.device_bench.tables import tabulate

CSV_COLUMNS = """
    file device threads median_ms p90_ms p95_ms p99_ms fps uncertainty runs load_ms frame_ms
    model_memory_bytes process_memory_bytes size_bytes parameters multiply_adds metric score
    cpu runtime emulated noisy throttled outputs_match error
""".split()  # noqa: SIM905
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def to_markdown(report: Report) -> str:
    blocks = ["# Benchmark", f"Measured at {report.created}."]
    for table in tabulate(report):
        blocks.append(f"## {_escaped(table.title)}")
        if table.rows:
            rule = ["---" + ":" * (at >= table.text_columns) for at in range(len(table.columns))]
            rows = [table.columns, rule, *([*map(_escaped, row)] for row in table.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        blocks += map(_escaped, table.lines)
    blocks += map(_escaped, report.notes)
    blocks += [f"**Failed:** {_escaped(error)}" for error in report.errors]
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.splitlines()))


def to_csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, CSV_COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for device in report.devices:
        rows = [_csv_row(result) for result in report.results if result.device == device.name]
        for row in rows or [{"device": device.name, "error": None}]:
            row["cpu"] = device.machine and device.machine.cpu
            row["error"] = row["error"] or device.error
            writer.writerow({name: _inert(value) for name, value in row.items()})
    # The mark makes Excel read accents as UTF-8.
    return "\ufeff" + text.getvalue()


def _csv_row(result: Measurement) -> dict[str, Any]:
    row = asdict(result)
    return (
        row
        | (row["latency"] or {})
        | {
            "frame_ms": result.frame and result.frame.total_ms,
            "metric": result.accuracy and result.accuracy.metric,
            "score": result.accuracy and result.accuracy.percent,
            "noisy": "; ".join(result.noisy),
            "throttled": "; ".join(result.throttled),
        }
    )


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{value}"
    return float(f"{value:.6g}") if isinstance(value, float) else value


def to_html(report: Report) -> str:
    import jinja2

    from edgekit.device_bench.charts import draw_charts

    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(report=report, tables=list(tabulate(report)), charts=draw_charts(report))
