"""Classification data sets: a folder of class folders, or a CSV of paths, labels and splits."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from edgekit.data.images import find_images, is_stray
from edgekit.data.text import clean_label, label_key, read_text
from edgekit.errors import InputError
from edgekit.files import write_atomically
from edgekit.progress import note

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
COLUMN_NAMES = {
    **dict.fromkeys(("path", "file", "filename", "file name", "filepath", "image"), "path"),
    **dict.fromkeys(("label", "class", "category"), "label"),
    **dict.fromkeys(("split", "set", "subset"), "split"),
}
HEADER_SEARCH_ROWS = 20
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA = re.compile("^(?=[-+=@])")
GUARDED_FORMULA = re.compile("^'(?=[-+=@])")


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str
    split: Split | None = None


def read_labelled(data: Path, images: Path | None = None) -> list[Sample]:
    """The samples of `data`. A CSV's relative paths start at `images`, or beside the CSV."""
    if data.is_file():
        samples = list(_read_table(data, images or data.parent))
    elif data.is_dir():
        samples = list(_read_folders(data))
    else:
        raise InputError(f"There is no folder or CSV file at {data}. Check the path.")
    if not samples:
        raise InputError(
            f"{data} holds no labelled images. Put each class's photos in a folder of its own, "
            "or give a CSV with path and label columns."
        )
    # "Cat" under train and "cat" under test are one class.
    spelling: dict[str, str] = {}
    return [replace(s, label=spelling.setdefault(label_key(s.label), s.label)) for s in samples]


def write_labelled(table: Path, samples: Iterable[Sample], root: Path) -> None:
    """A CSV that `read_labelled(table, root)` reads back."""
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(["path", "label", "split"])
    for sample in samples:
        path = Path(os.path.relpath(sample.path, root)).as_posix()
        rows.writerow([FORMULA.sub("./", path), FORMULA.sub("'", sample.label), sample.split])
    write_atomically(table, text.getvalue().encode("utf-8-sig", "replace"))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not is_stray(p.name))


def _read_folders(root: Path) -> Iterator[Sample]:
    # A folder named "train" that holds photos itself is a class: the vehicle.
    splits: list[tuple[Path, Split | None]] = [
        (folder, SPLIT_NAMES[folder.name.lower()])
        for folder in _subfolders(root)
        if folder.name.lower() in SPLIT_NAMES and _subfolders(folder)
    ]
    splits.sort(key=lambda entry: entry[1] != "train")
    for parent, split in splits or [(root, None)]:
        for folder in _subfolders(parent):
            paths = find_images(folder)
            if not paths and split in (None, "train"):
                note(f"Warning: {folder} holds no images, so it is not a class.")
            for path in paths:
                yield Sample(path, clean_label(folder.name), split)


def _read_table(table: Path, root: Path) -> Iterator[Sample]:
    listed: dict[Path, Sample] = {}
    for line, row in _table_rows(table):
        where = f"{table}, line {line}"
        if not row["path"] or not row["label"]:
            raise InputError(f"{where}: the path or the label is missing. Fill it in.")
        path = root / row["path"].replace("\\", "/")
        if not path.is_file():
            raise InputError(
                f"{where}: there is no image at {path}. Correct the row, or give the folder "
                "that the paths start from with --images."
            )
        split = row.get("split")
        if split is not None and split.lower() not in SPLIT_NAMES:
            raise InputError(f"{where}: the split {split!r} is not train, val or test.")
        label = clean_label(GUARDED_FORMULA.sub("", row["label"]))
        sample = Sample(path, label, SPLIT_NAMES.get((split or "").lower()))
        if path not in listed:
            listed[path] = sample
            yield sample
        elif listed[path] != sample:
            raise InputError(f"{where}: {row['path']} has another label or split above. Keep one.")


def _table_rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(table)
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        try:
            for header in islice(rows, HEADER_SEARCH_ROWS):
                names = [COLUMN_NAMES.get(label_key(cell)) for cell in header]
                if "path" not in names or "label" not in names:
                    continue
                columns = {name: names.index(name) for name in names if name}
                for row in rows:
                    cells = [cell.strip() for cell in row] + [""] * len(header)
                    if any(cells) and row != header:
                        yield rows.line_num, {name: cells[i] for name, i in columns.items()}
                return
        except csv.Error as error:
            raise InputError(f"{table}, line {rows.line_num}: {error}. Mend the row.") from error
    raise InputError(f"{table} has no header row. Start it with: path,label,split")
