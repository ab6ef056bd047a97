"""Scenes that a detector learns in seconds, and their boxes in each annotation format."""

import json

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"café": (230, 40, 40), "sky blue": (40, 40, 230)}
LABELS = list(COLOURS)
WIDTH, HEIGHT = 160, 90


def scene(rng):
    """A picture, and its objects as (label, left, top, right, bottom): one in each half."""
    noise = rng.integers(60, 160, (6, 6, 3), np.uint8)
    picture, objects = Image.fromarray(noise).resize((WIDTH, HEIGHT)), []
    for start in (0, WIDTH // 2):
        width, height = rng.integers(35, 65, 2).tolist()
        left, top = (
            start + int(rng.integers(WIDTH // 2 - width)),
            int(rng.integers(HEIGHT - height)),
        )
        label = LABELS[rng.integers(2)]
        objects.append((label, left, top, left + width, top + height))
        ImageDraw.Draw(picture).rectangle(objects[-1][1:], COLOURS[label])
    return picture, objects


def write_photos(folder, count, seed=0):
    """The objects of each photo, by its stem."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, truth = np.random.default_rng(seed), {}
    for number in range(count):
        picture, truth[f"p{seed}-{number}"] = scene(rng)
        picture.save(folder / f"p{seed}-{number}.png")
    return truth


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def voc_text(objects, size=(WIDTH, HEIGHT), extra=""):
    elements = (
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for label, left, top, right, bottom in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n{stated}\n{''.join(elements)}</annotation>"


def coco_document(truth, size=(WIDTH, HEIGHT)):
    ids = dict(zip(LABELS, (3, 90), strict=True))
    annotations = [
        {"image_id": n, "category_id": ids[label], "bbox": [left, top, right - left, bottom - top]}
        for n, objects in enumerate(truth.values())
        for label, left, top, right, bottom in objects
    ]
    return {
        "images": [
            {"id": n, "file_name": f"{stem}.png", "width": size[0], "height": size[1]}
            for n, stem in enumerate(truth)
        ],
        "categories": [{"id": ids[label], "name": label} for label in LABELS[::-1]],
        "annotations": annotations,
    }


def yolo_text(objects):
    return "".join(
        f"{LABELS.index(label)} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}\n"
        for label, left, top, right, bottom in objects
    )


def write_voc(root, truth):
    for stem, objects in truth.items():
        write(root / "Annotations" / f"{stem}.xml", voc_text(objects))


def write_coco(root, truth):
    write(root / "boxes.json", json.dumps(coco_document(truth)))


def write_yolo(root, truth):
    write(root / "classes.txt", "\n".join(LABELS))
    for stem, objects in truth.items():
        write(root / "labels" / f"{stem}.txt", yolo_text(objects))
