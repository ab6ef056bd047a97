from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from edgekit.cli import source_options as about
from edgekit.cli.common import Json, Verbose, show, show_json, table
from edgekit.cli.data_options import Data, Images

if TYPE_CHECKING:
    from edgekit.pipeline.class_scores import ClassScore, Confusion

MOST_CLASS_ROWS = 30
MOST_CONFUSION_COLUMNS = 15
ACRONYMS = {"f1": "F1", "map": "mAP", "ap50": "AP50", "ap75": "AP75"}


def eval(
    source: about.SourceOrFile,
    data: Data,
    images: Images = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="[default: test, else val, else all]"),
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Score training and validation images too.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the confusion matrix into this folder.")
    ] = None,
    weights: about.Weights = None,
    input_shape: about.InputShape = None,
    mean: about.Mean = None,
    std: about.Std = None,
    labels: about.Labels = None,
    resize: about.ResizeRule = None,
    task: about.TaskName = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Score a model on labelled photos that it was not trained on."""
    keywords = about.source_keywords(weights, input_shape, mean, std, labels, resize, task)
    from edgekit.pipeline.evaluate import eval

    result = eval(
        source, data, images=images, split=split, include_seen=include_seen, out=out, **keywords
    )
    if json:
        # Scripts read a headline score straight from the document's top.
        return show_json(result.scores | vars(result))
    overall = table("Score", "%")
    for name, value in result.scores.items():
        overall.add_row(_heading(name), _percent(value))
    which = "" if result.images.split == "all" else f"{result.images.split} "
    show(f"{source} on {result.images.scored} {which}images of {data}\n", overall)
    if len(result.classes) <= MOST_CLASS_ROWS:
        show("", _class_table(result.classes))
    else:
        show(f"\n--json has the scores of each of the {len(result.classes)} classes.")
    if result.confusion and len(result.confusion.labels) <= MOST_CONFUSION_COLUMNS:
        show("", _confusion_table(result.confusion))


def _heading(name: str) -> str:
    return " ".join(ACRONYMS.get(word, word) for word in name.split("_"))


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _class_table(classes: "list[ClassScore]") -> Any:
    result = table("Class", "Images", *map(_heading, classes[0].scores))
    for entry in classes:
        result.add_row(entry.label, str(entry.images), *map(_percent, entry.scores.values()))
    return result


def _confusion_table(confusion: "Confusion") -> Any:
    result = table("True class / answer", *(f"({n})" for n in range(len(confusion.labels))))
    for number, (label, row) in enumerate(zip(confusion.labels, confusion.counts, strict=True)):
        result.add_row(f"({number}) {label}", *map(str, row))
    return result
