"""Reading VOC, COCO and YOLO annotations."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgekit import InputError
from edgekit.data.annotations.reading import read_annotations
from edgekit.data.images import read_image
from tests.made_up_scenes import (
    HEIGHT,
    LABELS,
    WIDTH,
    coco_document,
    voc_text,
    write,
    write_coco,
    write_photos,
    write_voc,
    write_yolo,
    yolo_text,
)

WRITERS = [write_voc, write_coco, write_yolo]


def in_pixels(data):
    def row(image, box):
        top, left, bottom, right = np.array(box.edges) * ([image.height, image.width] * 2)
        return box.label, *(round(edge) for edge in (left, top, right, bottom))

    return {image.path.stem: [row(image, box) for box in image.boxes] for image in data.images}


def splits(data):
    return {image.path.stem: image.split for image in data.images}


def test_three_tools_copies_of_real_annotations_give_the_same_boxes(shared):
    root = shared / "data" / "voc-formats"
    voc, coco, yolo = (
        {stem: sorted(rows) for stem, rows in in_pixels(read_annotations(root / name)).items()}
        for name in ("voc", "coco", "yolo")
    )
    assert len(voc) == 100
    assert voc["2007_000027"] == [("person", 174, 101, 349, 351)]
    assert voc == coco == yolo


@pytest.mark.parametrize("writer", WRITERS)
def test_empty_photos_stay_and_boxes_are_clipped(writer, tmp_path):
    truth = write_photos(tmp_path / "images", 4) | {"p0-0": []}
    writer(tmp_path, truth | {"p0-1": [("café", -10, 5, 170, 95), ("café", 9, 9, 9, 9)]})
    data = read_annotations(tmp_path)
    assert in_pixels(data) == truth | {"p0-1": [("café", 0, 5, WIDTH, HEIGHT)]}
    assert list(data.labels) == LABELS


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows_read_the_same(writer, encoding, tmp_path):
    truth = write_photos(tmp_path / "photos", 3)
    writer(tmp_path / "boxes", truth)
    for path in list((tmp_path / "boxes").rglob("*.*")):
        text = path.read_text("utf-8").replace("\n", " \r\n\r\n")
        path.unlink()
        write(path.with_name(path.name.upper()), f"\r\n{text}", encoding)
    assert in_pixels(read_annotations(tmp_path / "boxes", tmp_path / "photos")) == truth


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_cover_the_object_whatever_the_exif_orientation(orientation, tmp_path):
    stored = np.zeros((40, 80, 3), np.uint8)
    stored[8:16, 16:48] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=100)
    upright = read_image(tmp_path / "a.jpg")[..., 0] > 128
    rows, columns = np.nonzero(upright)
    seen = ("café", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    write(tmp_path / "a.xml", voc_text([seen], upright.shape[::-1]))
    assert in_pixels(read_annotations(tmp_path)) == {"a": [seen]}
    if orientation >= 5:
        # This tool ignored the tag, as the size that it states shows.
        write(tmp_path / "a.xml", voc_text([("café", 16, 8, 48, 16)], (80, 40)))
        assert in_pixels(read_annotations(tmp_path)) == {"a": [seen]}


def test_photos_beside_the_current_folder_are_found(tmp_path, monkeypatch):
    truth = write_photos(tmp_path / "JPEGImages", 2)
    write_voc(tmp_path, truth)
    monkeypatch.chdir(tmp_path / "Annotations")
    assert in_pixels(read_annotations(Path())) == truth


def test_voc_lists_decide_the_splits_and_difficult_objects_are_no_targets(tmp_path):
    truth = write_photos(tmp_path / "JPEGImages", 4)
    write_photos(tmp_path / "SegmentationClass", 4)
    write_voc(tmp_path, truth)
    hard = voc_text(truth["p0-1"], extra="<difficult>1</difficult>")
    write(tmp_path / "Annotations" / "p0-1.xml", hard)
    for name, stems in {"trainval": "p0-0\np0-1", "val": "p0-1", "test": "p0-2\n"}.items():
        write(tmp_path / "ImageSets" / "Main" / f"{name}.txt", stems)
    data = read_annotations(tmp_path)
    assert splits(data) == {"p0-0": "train", "p0-1": "val", "p0-2": "test"}
    assert {image.path.parent.name for image in data.images} == {"JPEGImages"}
    assert [(len(i.boxes), len(i.targets)) for i in data.images] == [(2, 2), (2, 0), (2, 2)]


def test_cocos_own_layout_with_a_file_for_each_split(tmp_path):
    for split in ("train", "val"):
        document = coco_document(write_photos(tmp_path / f"{split}2017", 1))
        document["annotations"][0]["iscrowd"] = 1
        write(tmp_path / "annotations" / f"instances_{split}2017.json", json.dumps(document))
    write(tmp_path / "annotations" / "captions_val2017.json", '{"images": [], "annotations": []}')
    images = read_annotations(tmp_path).images
    assert [(i.path.parent.name, i.split) for i in images] == [
        ("train2017", "train"),
        ("val2017", "val"),
    ]
    assert [box.crowd for box in images[0].boxes] == [True, False]
    (alone,) = read_annotations(tmp_path / "annotations" / "instances_val2017.json").images
    assert alone == images[1]


@pytest.mark.parametrize("folder", ["{kind}/{split}", "{split}/{kind}"])
def test_ultralytics_layouts(folder, tmp_path):
    truth, expected = {}, {}
    for seed, (split, name) in enumerate({"train": "day", "val": "night"}.items()):
        photos = write_photos(tmp_path / folder.format(kind="images", split=name), 2, seed)
        stem, background = photos
        labels = tmp_path / folder.format(kind="labels", split=name)
        write(labels / f"{stem}.txt", yolo_text(photos[stem]) * 2)
        truth |= photos | {background: []}
        expected |= dict.fromkeys(photos, split)
    day, night = (folder.format(kind="images", split=name) for name in ("day", "night"))
    settings = f"train: ../{day}\nval: /content/set/{night}\nnames:\n  1: sky blue\n  0: café\n"
    for given in (write(tmp_path / "data.yaml", settings), tmp_path):
        data = read_annotations(given)
        assert (in_pixels(data), splits(data)) == (truth, expected)


def test_darknet_lists_and_outlines(tmp_path):
    write_photos(tmp_path / "obj", 3)
    write(tmp_path / "obj" / "p0-0.txt", "1 0.1 0.1 0.5 0.2 0.25 0.9")
    write(tmp_path / "obj.names", "\n".join(LABELS))
    write(tmp_path / "train.txt", "data/obj/p0-0.png")
    write(tmp_path / "valid.txt", "C:\\darknet\\data\\obj\\p0-1.png")
    data = read_annotations(tmp_path)
    assert in_pixels(data) == {"p0-0": [("sky blue", 16, 9, 80, 81)], "p0-1": []}
    assert splits(data) == {"p0-0": "train", "p0-1": "val"}


def broken_coco(**changes):
    document = coco_document({"p0-0": [("café", 1, 1, 9, 9)]})
    document["annotations"][0] |= changes
    return json.dumps(document)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("p0-0.xml", "<annotation>\n<object>\n</annotation>", "p0-0.xml .* line 3"),
        (
            "p0-0.xml",
            voc_text([("a", 1, 1, 5, 5), ("a", 1, "x", 5, 5)]),
            "<object> 2: <ymin> is 'x'",
        ),
        ("p0-0.xml", voc_text([("", 1, 1, 5, 5)]), "<object> 1: <name> is missing"),
        ("p0-0.xml", voc_text([], (HEIGHT, WIDTH)), "90 x 160, but p0-0.png is 160 x 90"),
        ("p0-0.xml", voc_text([]), "no annotated objects"),
        ("other.xml", voc_text([]), "other.xml: there is no image"),
        ("a.json", '{"images": [\n\n}', "a.json, line 3"),
        ("a.json", '{"images": ' + "[" * 100_000, "a.json is not COCO JSON"),
        ("a.json", broken_coco(bbox=[1, 2, 3]), r'annotations\[0\]: "bbox" is not'),
        ("a.json", broken_coco(bbox=[1, 2, 3, float("nan")]), r"annotations\[0\].* not a number"),
        ("a.json", broken_coco(category_id=4), r"annotations\[0\]: there is no category with id 4"),
        ("a.json", broken_coco(image_id=4), r"annotations\[0\]: there is no image with id 4"),
        ("p0-0.txt", "0 .5 .5 .1 .1\n\n0 .5 .5 .1", "p0-0.txt, line 3 has 4 values"),
        ("p0-0.txt", "0 50 50 10 10", "line 1: coordinates must run from 0 to 1"),
        ("p0-0.txt", "2 .5 .5 .1 .1", "line 1: there is no class 2"),
        ("p0-0.txt", "cat .5 .5 .1 .1", "line 1: a value is 'cat'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_annotation_is_named(name, text, words, tmp_path):
    write_photos(tmp_path, 1)
    write(tmp_path / "classes.txt", "\n".join(LABELS))
    write(tmp_path / name, text)
    with pytest.raises(InputError, match=words):
        read_annotations(tmp_path)
