"""Pascal VOC: an XML file for each photo, and lists of names under ImageSets/Main."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from edgekit.data.annotations.photos import Photos, stem_key
from edgekit.data.annotations.records import (
    AnnotatedImage,
    AnnotatedSet,
    Box,
    Frame,
    number,
    split_in,
)
from edgekit.data.labelled import SPLIT_NAMES, Split
from edgekit.data.text import clean_label, read_text
from edgekit.errors import InputError

CORNERS = ("ymin", "xmin", "ymax", "xmax")


def read_voc(root: Path, files: Sequence[Path], photos: Photos) -> AnnotatedSet | None:
    documents = [path for path in files if path.suffix.lower() == ".xml"]
    listed = _listed_splits(files, {stem_key(path.stem) for path in documents})
    images: list[AnnotatedImage] = []
    for path in documents:
        splits = listed.get(path.parent.parent)
        # VOC's own tools read only the photos that a list names.
        if splits and stem_key(path.stem) not in splits:
            continue
        split = splits[stem_key(path.stem)] if splits else split_in(path.parent, root)
        images += _read_document(path, photos, split)
    labels = sorted({box.label for image in images for box in image.boxes})
    return AnnotatedSet(tuple(labels), images) if images else None


def _listed_splits(files: Sequence[Path], known: set[str]) -> dict[Path, dict[str, Split]]:
    """For each folder that has ImageSets/Main, the split of each name."""
    lists = [p for p in files if p.parent.as_posix().lower().endswith("imagesets/main")]
    found: dict[Path, dict[str, Split]] = {}
    # The narrower lists come later, and overrule trainval.
    for name, split in {"trainval": SPLIT_NAMES["train"], **SPLIT_NAMES}.items():
        for path in (p for p in lists if p.name.lower() == f"{name}.txt"):
            for line, text in enumerate(read_text(path).splitlines(), 1):
                if not text.strip():
                    continue
                if stem_key(text) not in known:
                    raise InputError(
                        f"{path}, line {line}: there is no annotation {text.strip()}.xml. "
                        "Add it, or remove the line."
                    )
                found.setdefault(path.parents[2], {})[stem_key(text)] = split
    return found


def _read_document(path: Path, photos: Photos, split: Split | None) -> Iterator[AnnotatedImage]:
    try:
        document = ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}. Mend it.") from error
    for element in document.iter():
        element.tag = element.tag.lower()
    if document.tag != "annotation":
        return
    # Files are often renamed in pairs, which leaves <filename> stale.
    photo = photos.find(path.stem, path) or photos.require(
        (document.findtext("filename") or path.stem).strip(), path, str(path)
    )
    height, width = (
        number((document.findtext(f"size/{side}") or "").strip() or 0, f"<{side}>", str(path))
        for side in ("height", "width")
    )
    frame = Frame(photo, str(path), (height, width))
    boxes = []
    for index, element in enumerate(document.findall("object"), 1):
        where = f"{path}, <object> {index}"
        label = clean_label(element.findtext("name") or "")
        if not label:
            raise InputError(f"{where}: <name> is missing. Fill it in.")
        corners = (number(element.findtext(f"bndbox/{c}"), f"<{c}>", where) for c in CORNERS)
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        boxes.append(Box(label, frame.edges(*corners), difficult))
    yield frame.annotated(boxes, split)
