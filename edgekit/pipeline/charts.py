"""Learning curves, confusion matrices and feature maps, as PNG files."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from edgekit.files import write_atomically

if TYPE_CHECKING:
    from edgekit.pipeline.class_scores import Confusion
    from edgekit.training.run_folder import Epoch

MOST_NAMED_CLASSES = 30
CHANNELS_SHOWN = 6


@contextmanager
def figure_at(path: Path, width: float, height: float) -> Iterator[Figure]:
    # A label with dollar signs is text, not a formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((width, height), layout="constrained")
        yield figure
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
    write_atomically(path, content.getvalue())


def draw_curves(path: Path, history: Sequence["Epoch"], score_name: str) -> None:
    curves = {
        "Training loss": {epoch.number: epoch.loss for epoch in history},
        f"Validation {score_name} (%)": {e.number: e.score for e in history if e.score is not None},
    }
    with figure_at(path, 9, 3.5) as figure:
        for axes, (title, points) in zip(figure.subplots(1, 2), curves.items(), strict=True):
            axes.plot(list(points), list(points.values()), marker=".")
            axes.set(title=title, xlabel="Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)


def draw_confusion(path: Path, confusion: "Confusion", title: str) -> None:
    counts, labels = np.array(confusion.counts), confusion.labels
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    side = 4 + 0.35 * min(len(labels), MOST_NAMED_CLASSES)
    with figure_at(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=title, xlabel="The model's answer", ylabel="True class")
        if len(labels) <= MOST_NAMED_CLASSES:
            axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
            axes.set_yticks(range(len(labels)), labels)
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)


def draw_feature_maps(path: Path, image: NDArray[Any], stages: Mapping[str, NDArray[Any]]) -> None:
    """A row for each stage's [C, H, W]: its mean strength, then its most varied channels."""
    with figure_at(path, 1.6 * (CHANNELS_SHOWN + 2), 1.8 * len(stages)) as figure:
        grid = figure.subplots(len(stages), CHANNELS_SHOWN + 2, squeeze=False)
        for row, (name, maps) in zip(grid, stages.items(), strict=True):
            panels = {f"{name}\n{' x '.join(map(str, maps.shape))}": image}
            panels["mean magnitude"] = np.abs(maps).mean(0)
            for channel in np.argsort(-maps.var((1, 2)))[:CHANNELS_SHOWN]:
                panels[f"channel {channel}"] = maps[channel]
            for axes, (title, panel) in zip(row, panels.items(), strict=False):
                axes.imshow(panel)
                axes.set_title(title, fontsize=8)
        for axes in grid.flat:
            axes.set_axis_off()
