"""The page's charts, as inline SVG."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgekit.device_bench.results import Measurement, Report, threads_text
from edgekit.device_bench.tables import marks
from edgekit.device_bench.units import figure, megabytes

WIDTH_INCHES = 10
ROW_INCHES = 0.42
LONGEST_LABEL = 48
STYLE = {
    "svg.fonttype": "none",
    # A "$" in a file's name must not start a formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
MARKERS = "osD^vP"


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: str


def draw_charts(report: Report) -> list[Chart]:
    results = [result for result in report.results if result.latency]
    if not results:
        return []
    painter = _Painter(results)
    with (
        matplotlib.rc_context(STYLE),  # type: ignore[arg-type]
        # The browser draws the text, so matplotlib's own font need not have every glyph.
        warnings.catch_warnings(action="ignore"),
    ):
        charts = [painter.latency(device.name) for device in report.devices]
        charts += [painter.accuracy(), painter.memory(), painter.size(), painter.timeline()]
    return [chart for chart in charts if chart]


class _Painter:
    def __init__(self, results: list[Measurement]) -> None:
        self.results = results
        self.files = list(dict.fromkeys(result.file for result in results))
        self.setups = list(dict.fromkeys((result.device, result.threads) for result in results))

    def colour(self, result: Measurement) -> str:
        return COLOURS[self.files.index(result.file) % len(COLOURS)]

    def label(self, result: Measurement, device: bool = True) -> str:
        parts = [_short(result.file)]
        if device and len({name for name, _ in self.setups}) > 1:
            parts.append(_short(result.device))
        if len({threads for _, threads in self.setups}) > 1:
            parts.append(threads_text(result.threads))
        return ", ".join(parts) + "".join(f" ({mark})" for mark in marks(result))

    def latency(self, device: str) -> Chart | None:
        results = [result for result in self.results if result.device == device]
        if not results:
            return None
        axes = _rows([self.label(result, device=False) for result in results], "Latency, ms")
        for row, result in enumerate(results):
            latency, colour = result.latency, self.colour(result)
            assert latency
            tail = latency.p99_ms or latency.p95_ms or latency.median_ms
            if latency.samples_ms:
                counts, edges = np.histogram(
                    latency.samples_ms, 40, (min(latency.samples_ms), tail)
                )
                heights = row + 0.3 - 0.7 * counts / counts.max()
                axes.stairs(heights, edges, baseline=row + 0.3, fill=True, color=colour, alpha=0.6)
            axes.plot(
                latency.trial_medians_ms,
                [row + 0.3] * len(latency.trial_medians_ms),
                ".",
                color=colour,
            )
            axes.plot([latency.median_ms, tail], [row + 0.3] * 2, color=colour, linewidth=1)
            axes.vlines(latency.median_ms, row - 0.4, row + 0.3, color="#111111", linewidth=1)
            _annotate(axes, f"median {figure(latency.median_ms)}", tail, row)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.12)
        caption = (
            "Single runs up to p99. The black line is the median; "
            "each dot is the median of one fresh process."
        )
        return _chart(f"Latency on {device}", caption, axes)

    def accuracy(self) -> Chart | None:
        scored = [(r, r.latency, r.accuracy) for r in self.results if r.latency and r.accuracy]
        if not scored:
            return None
        metrics = " or ".join(dict.fromkeys(accuracy.metric for *_, accuracy in scored))
        axes = _plot("Median latency, ms", f"{metrics}, %")
        for result, latency, accuracy in scored:
            marker = MARKERS[self.setups.index((result.device, result.threads)) % len(MARKERS)]
            point = (latency.median_ms, accuracy.percent)
            axes.plot(*point, marker, color=self.colour(result), markersize=8)
        axes.margins(0.15)
        axes.set_xlim(left=0)
        self._legend(axes, [result for result, *_ in scored])
        return _chart("Accuracy against latency", "Up and to the left is better.", axes)

    def memory(self) -> Chart | None:
        results = [result for result in self.results if result.model_memory_bytes is not None]
        sizes = [result.model_memory_bytes or 0 for result in results]
        caption = "What loading and running the model adds to the peak of its process."
        labels = [self.label(result) for result in results]
        return _chart("Memory", caption, self._bars(results, labels, sizes)) if results else None

    def size(self) -> Chart:
        results = list({result.file: result for result in self.results}.values())
        labels = [_short(result.file) for result in results]
        axes = self._bars(results, labels, [result.size_bytes for result in results])
        return _chart("File size", "1 MB is 1,000,000 bytes.", axes)

    def timeline(self) -> Chart | None:
        results = [result for result in self.results if result.timeline]
        if not results:
            return None
        axes = _plot("Seconds of continuous running", "Median latency, ms")
        for result in results:
            style = ("-", "--", ":", "-.")[self.setups.index((result.device, result.threads)) % 4]
            points = np.array([(moment.second, moment.median_ms) for moment in result.timeline])
            axes.plot(*points.T, style, color=self.colour(result))
            throttled = points[[moment.throttled for moment in result.timeline]]
            axes.scatter(*throttled.T, marker="x", color="#b00020", zorder=3)
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.set_xlim(left=0)
        self._legend(axes, results)
        return _chart("Latency over time", "A red cross marks throttling.", axes)

    def _legend(self, axes: Axes, results: list[Measurement]) -> None:
        labels = [self.label(result) for result in results]
        axes.legend(axes.lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1))

    def _bars(self, results: list[Measurement], labels: list[str], sizes: Sequence[int]) -> Axes:
        axes = _rows(labels, "MB")
        colours = [self.colour(result) for result in results]
        axes.barh(range(len(sizes)), np.divide(sizes, 1e6), 0.6, color=colours)
        for row, size in enumerate(sizes):
            _annotate(axes, megabytes(size), size / 1e6, row)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
        return axes


def _short(name: str) -> str:
    half = LONGEST_LABEL // 2
    printable = "".join(letter if letter.isprintable() else "?" for letter in name)
    return printable if len(name) <= LONGEST_LABEL else f"{printable[:half]}…{printable[-half:]}"


def _axes(inches: float) -> Axes:
    return Figure((WIDTH_INCHES, inches), layout="constrained").subplots()


def _rows(labels: list[str], unit: str) -> Axes:
    axes = _axes(0.7 + ROW_INCHES * len(labels))
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=unit, ylim=(len(labels) - 0.5, -0.5))
    axes.grid(axis="x")
    return axes


def _plot(across: str, up: str) -> Axes:
    axes = _axes(3.6)
    axes.set(xlabel=across, ylabel=up)
    axes.grid()
    return axes


def _annotate(axes: Axes, text: str, x: float, row: int) -> None:
    axes.annotate(text, (x, row), (6, 0), textcoords="offset points", va="center")


def _chart(title: str, caption: str, axes: Axes) -> Chart:
    text = io.StringIO()
    drawing = axes.get_figure(root=True)
    assert drawing
    drawing.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Chart(title, caption, text.getvalue()[text.getvalue().index("<svg") :])
