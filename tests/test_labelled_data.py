import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edgekit import InputError
from edgekit.data.images import read_image
from edgekit.data.label_matching import match_labels
from edgekit.data.labelled import Sample, read_labelled, write_labelled
from edgekit.data.text import clean_label
from edgekit.info import ModelInfo

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = RGB[..., 0]
# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize("orientation", STORED)
def test_photos_are_turned_upright(orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation]).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), RGB)


@pytest.mark.parametrize(
    "stored",
    [
        Image.fromarray(GREY),
        Image.fromarray(GREY).convert("LA"),
        Image.fromarray(GREY).convert("RGBA"),
        Image.fromarray(GREY).convert("P"),
        Image.fromarray(GREY.astype(np.uint16) * 257),
    ],
    ids=lambda image: image.mode,
)
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_every_pixel_format_reads_alike(stored, suffix, tmp_path):
    stored.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), np.dstack([GREY] * 3))


def test_a_cameras_eight_orientations_show_one_scene(shared):
    scenes = [read_image(path)[::8, ::8] for path in (shared / "data/images/exif").glob("*.jpg")]
    assert len(scenes) == 8
    assert max(np.abs(scene.astype(int) - scenes[0]).mean() for scene in scenes) < 5


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_folders_as_people_have_them(tmp_path):
    touch(tmp_path, "Train/cafe\u0301/a b.JPG", "Train/train/x/b.png", "valid/CAFÉ/c.jpeg")
    touch(tmp_path, "Train/train/.DS_Store", "Train/train/._b.png", "Train/__MACOSX/d.png", "a.txt")
    found = [(s.path.name, s.label, s.split) for s in read_labelled(tmp_path)]
    assert found == [
        ("a b.JPG", "café", "train"),
        ("b.png", "train", "train"),
        ("c.jpeg", "café", "val"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "path,label,split\nx/a.jpg,café,train\nb.jpg,dog,val".encode(),
        "My photos\r\n\r\nClass;File name;Set\r\n"
        "café;x\\a.jpg;Training\r\n;;\r\ndog;b.jpg;VALID\r\n".encode("cp1252"),
        "path\tlabel\tsplit\nx/a.jpg\t café \ttrain\nb.jpg\tdog\tval\n".encode("utf-16"),
    ],
    ids=["clean", "European Excel", "Unicode text"],
)
def test_tables_as_people_save_them(content, tmp_path):
    touch(tmp_path, "x/a.jpg", "b.jpg")
    (tmp_path / "t.csv").write_bytes(content)
    assert read_labelled(tmp_path / "t.csv") == [
        Sample(tmp_path / "x/a.jpg", "café", "train"),
        Sample(tmp_path / "b.jpg", "dog", "val"),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("gone.jpg,cat,train", "line 2: there is no image"),
        ("a.jpg,,train", "line 2: the path or the label is missing"),
        ("a.jpg,cat,dev", "line 2: the split 'dev'"),
        ("a.jpg,cat,train\na.jpg,cat,test", "line 3: a.jpg has another label or split"),
    ],
)
def test_a_bad_row_is_named(rows, message, tmp_path):
    touch(tmp_path, "a.jpg")
    (tmp_path / "t.csv").write_text(f"path,label,split\n{rows}")
    with pytest.raises(InputError, match=message):
        read_labelled(tmp_path / "t.csv")


@given(st.text('=+-@,;" aé', min_size=1).map(clean_label).filter(bool))
def test_a_recorded_split_reads_back_and_holds_no_formula(tmp_path, label):
    touch(tmp_path, "=a.jpg")
    samples = [Sample(tmp_path / "=a.jpg", label, "test")]
    write_labelled(tmp_path / "t.csv", samples, tmp_path)
    assert read_labelled(tmp_path / "t.csv") == samples
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as table:
        assert not [cell for row in csv.reader(table) for cell in row if cell[0] in "=+-@"]


def test_classes_match_by_name_or_alias():
    labels = ("crane", "Cardigan", "cardigan", "crane", "sea lion")
    info = ModelInfo("m", "classify", None, labels, ("n0", "n1", "n2", "n3", "n4"))
    matched = match_labels(["Sea_Lion", "n3", "cardigan"], info)
    assert matched == {"Sea_Lion": 4, "n3": 3, "cardigan": 2}
    with pytest.raises(InputError, match="Rename it to n0 or n3"):
        match_labels(["crane"], info)
    with pytest.raises(InputError, match="does not: dog"):
        match_labels(["dog", "n0"], info)
