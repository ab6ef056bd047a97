"""COCO: JSON files that each hold images, annotations and categories."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgekit.data.annotations.photos import Photos
from edgekit.data.annotations.records import (
    AnnotatedImage,
    AnnotatedSet,
    Box,
    Frame,
    number,
    split_in,
)
from edgekit.data.text import clean_label, read_text
from edgekit.errors import InputError

# COCO's download puts these beside the files of boxes.
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def read_coco(root: Path, files: Sequence[Path], photos: Photos) -> AnnotatedSet | None:
    labels: list[str] = []
    images: dict[Path, AnnotatedImage] = {}
    for path in files:
        if path.suffix.lower() != ".json" or path.name.startswith(OTHER_TASKS):
            continue
        document = _parse(path)
        if not isinstance(document, dict) or not document.keys() >= {"images", "annotations"}:
            continue
        names = _categories(document, path)
        labels += names.values()
        for image in _images(document, names, path, photos):
            image = replace(image, split=split_in(path, root))
            # A file of everything may lie beside the files of its splits.
            if image.split or image.path not in images:
                images[image.path] = image
    return AnnotatedSet(tuple(labels), list(images.values())) if images else None


def _parse(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text) if '"images"' in text else None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}. Mend the JSON.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not COCO JSON. Export the annotations again.") from error


def _entries(
    document: dict[str, Any], section: str, keys: Sequence[str], path: Path
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each entry of a section, after the words that locate it."""
    if not isinstance(document.get(section), list):
        raise InputError(f'{path} has no list of "{section}". Export it again as COCO JSON.')
    for index, entry in enumerate(document[section]):
        where = f"{path}, {section}[{index}]"
        for key in keys:
            if not isinstance(entry, dict) or entry.get(key) in (None, ""):
                raise InputError(f'{where}: "{key}" is missing. Add it, or remove the entry.')
        yield where, entry


def _categories(document: dict[str, Any], path: Path) -> dict[str, str]:
    """Names by id, in the order of the ids, which may have gaps."""
    entries = sorted(
        _entries(document, "categories", ("id", "name"), path),
        key=lambda found: number(found[1]["id"], '"id"', found[0]),
    )
    # Roboflow lists the parent of all classes as if it were one.
    parents = {
        str(e.get("supercategory")) for _, e in entries if e.get("supercategory") != e["name"]
    }
    used = {
        str(e["category_id"]) for _, e in _entries(document, "annotations", ["category_id"], path)
    }
    return {
        str(entry["id"]): clean_label(str(entry["name"]))
        for _, entry in entries
        if str(entry["id"]) in used or str(entry["name"]) not in parents
    }


def _images(
    document: dict[str, Any], names: dict[str, str], path: Path, photos: Photos
) -> Iterator[AnnotatedImage]:
    frames = {}
    for where, entry in _entries(document, "images", ("id", "file_name"), path):
        if str(entry["id"]) in frames:
            raise InputError(f"{where}: another image has the id {entry['id']}. Change one.")
        height, width = (number(entry.get(k) or 0, f'"{k}"', where) for k in ("height", "width"))
        photo = photos.require(str(entry["file_name"]), path, where)
        frames[str(entry["id"])] = Frame(photo, where, (height, width))
    boxes = defaultdict(list)
    for where, entry in _entries(document, "annotations", ("image_id", "bbox"), path):
        image, category = str(entry["image_id"]), str(entry["category_id"])
        if image not in frames or category not in names:
            what = f"image with id {image}" if category in names else f"category with id {category}"
            raise InputError(f"{where}: there is no {what}. Add it, or remove the annotation.")
        if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
            raise InputError(f'{where}: "bbox" is not [x, y, width, height]. Correct it.')
        x, y, width, height = (number(value, '"bbox"', where) for value in entry["bbox"])
        edges = frames[image].edges(y, x, y + height, x + width)
        area = number(entry.get("area") or 0, '"area"', where) or None
        crowd = entry.get("iscrowd") in (1, "1")
        boxes[image].append(Box(names[category], edges, crowd=crowd, area=area))
    return (frame.annotated(boxes[image], None) for image, frame in frames.items())
