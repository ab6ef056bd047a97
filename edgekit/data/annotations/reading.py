"""Detection data sets, recognised from what their folder holds."""

from dataclasses import replace
from pathlib import Path

from edgekit.data.annotations.coco import read_coco
from edgekit.data.annotations.photos import Photos
from edgekit.data.annotations.records import AnnotatedSet
from edgekit.data.annotations.voc import read_voc
from edgekit.data.annotations.yolo import read_yolo
from edgekit.data.images import find_files
from edgekit.data.labelled import read_labelled
from edgekit.data.text import label_key
from edgekit.errors import InputError

SUFFIXES = {".xml", ".json", ".txt", ".yaml", ".yml", ".names", ".labels"}


def find_annotations(data: Path, images: Path | None = None) -> AnnotatedSet | None:
    """`data` is a folder, a COCO file, Ultralytics' YAML or a CSV of splits. None if no boxes."""
    if data.is_file() and data.suffix.lower() == ".csv":
        return _with_splits(data, images or data.parent)
    root = data if data.is_dir() else data.parent
    if data.is_file() and data.suffix.lower() == ".json":
        files = [data]
    elif data.is_file() and data.suffix.lower() in (".yaml", ".yml"):
        files = [data, *find_files(root, {".txt"})]
    else:
        files = find_files(data, SUFFIXES)
    photos = Photos(root, images)
    for read in (read_voc, read_coco, read_yolo):
        if found := read(root, files, photos):
            return _with_one_spelling(found)
    return None


def read_annotations(data: Path, images: Path | None = None) -> AnnotatedSet:
    for path in (data, images or data):
        if not path.exists():
            raise InputError(f"There is no folder or file at {path}. Check the path.")
    found = find_annotations(data, images)
    if not found or not any(image.targets for image in found.images):
        raise InputError(
            f"{data} holds no annotated objects. A detector needs photos with Pascal VOC XML, "
            "COCO JSON or YOLO text files. If the photos are elsewhere, add --images."
        )
    return found


def _with_splits(table: Path, folder: Path) -> AnnotatedSet | None:
    """The photos of `folder` that a table such as a run's split.csv lists, in its splits."""
    found = find_annotations(folder)
    if not found:
        return None
    splits = {sample.path.resolve(): sample.split for sample in read_labelled(table, folder)}
    listed = (image for image in found.images if image.path.resolve() in splits)
    return replace(found, images=[replace(i, split=splits[i.path.resolve()]) for i in listed])


def _with_one_spelling(found: AnnotatedSet) -> AnnotatedSet:
    """Cat in one file and cat in another are one class."""
    first: dict[str, str] = {}
    spelling = {label: first.setdefault(label_key(label), label) for label in found.labels}
    return AnnotatedSet(tuple(first.values()), [i.relabelled(spelling) for i in found.images])
