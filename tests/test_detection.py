"""A detector from annotated photos to answers, as a user goes."""

import json

import cv2
import numpy as np
import pytest
import timm
from PIL import ExifTags, Image

import edgekit
from edgekit import InputError
from edgekit.data.images import read_image
from tests.made_up_scenes import COLOURS, HEIGHT, WIDTH, write_photos, write_voc


def assert_finds(findings, objects):
    best = sorted(findings[:2], key=lambda found: found["box"][0])
    assert [found["label"] for found in best] == [label for label, *_ in objects]
    np.testing.assert_allclose([f["box"] for f in best], [box for _, *box in objects], atol=10)


def test_eval_scores_the_photos_that_training_kept_back(detector, scenes, cli):
    report = json.loads(cli("eval", detector.checkpoint, "--data", scenes, "--json").stdout)
    assert report["images"]["scored"] == detector.splits["test"]
    assert report["ap50"] > 90 and report["ap50"] >= report["map"] > 50
    assert [entry["label"] for entry in report["classes"]] == list(COLOURS)
    by_table = edgekit.eval(
        detector.checkpoint, detector.checkpoint.with_name("split.csv"), images=scenes
    )
    assert by_table.scores["map"] == pytest.approx(report["map"], abs=0.01)


def test_predict_draws_and_lists_boxes_in_the_upright_photos_pixels(detector, tmp_path):
    (objects,) = write_photos(tmp_path, 1, seed=1).values()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(tmp_path / "p1-0.png").rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    (prediction,) = edgekit.predict(detector.checkpoint, tmp_path / "a.jpg", out=tmp_path / "out")
    picture, listing = prediction.files
    document = json.loads(listing.read_text())
    assert (document["width"], document["height"]) == (WIDTH, HEIGHT)
    assert_finds(document["findings"], objects)
    changes = abs(read_image(picture).astype(int) - read_image(tmp_path / "a.jpg")).max(2)
    left, top, right, bottom = map(int, document["findings"][0]["box"])
    inside = changes[(top + bottom) // 2 : bottom - 8, left + 8 : right - 8]
    assert changes[bottom - 1, left:right].mean() > 20 > 4 * inside.mean()


def test_predict_annotates_each_frame_of_a_video(detector, tmp_path):
    truth = write_photos(tmp_path / "frames", 3, seed=2)
    path, codec = tmp_path / "walk.avi", cv2.VideoWriter.fourcc(*"MJPG")
    writer = cv2.VideoWriter(str(path), codec, 12, (WIDTH, HEIGHT))
    for stem in truth:
        writer.write(cv2.imread(str(tmp_path / "frames" / f"{stem}.png")))
    writer.release()
    (prediction,) = edgekit.predict(detector.checkpoint, path, out=tmp_path / "out")
    video, listing = prediction.files
    frames = json.loads(listing.read_text())["frames"]
    for findings, objects in zip(frames, truth.values(), strict=True):
        assert_finds(findings, objects)
    written = cv2.VideoCapture(str(video))
    assert [written.get(cv2.CAP_PROP_FRAME_COUNT), written.get(cv2.CAP_PROP_FPS)] == [3, 12]
    with pytest.raises(InputError, match="would overwrite an input"):
        edgekit.predict(detector.checkpoint, video, out=video.parent)
    path.write_text("not a video")
    with pytest.raises(InputError, match="Cannot read the video"):
        edgekit.predict(detector.checkpoint, path, out=tmp_path / "out")


def test_going_on_from_a_checkpoint_keeps_its_validation_photos(detector, scenes, tmp_path):
    more = edgekit.train(
        detector.checkpoint, scenes, out=tmp_path, epochs=1, learning_rate=1e-5, seed=5
    )
    first, second = (
        r.checkpoint.with_name("split.csv").read_text("utf-8") for r in (detector, more)
    )
    validated = [{row for row in t.splitlines() if row.endswith(",val")} for t in (first, second)]
    assert validated[1] and validated[1] <= validated[0]


def test_a_teacher_adds_a_loss_that_falls(detector, scenes, tmp_path, monkeypatch):
    teacher = timm.create_model("test_vit", img_size=224)
    monkeypatch.setattr(timm, "create_model", lambda *arguments, **keywords: teacher)
    taught = edgekit.train(
        detector.checkpoint, scenes, out=tmp_path, epochs=6, teacher="timm:test_vit"
    )
    first, *_, last = (epoch.loss for epoch in taught.history)
    # An untrained projection is unlike the teacher at both of its levels.
    assert first > detector.history[-1].loss + 1.5
    assert last < first - 0.3


def test_the_papers_recipe_trains_and_tiny_boxes_are_pointed_out(tmp_path, cli):
    truth = write_photos(tmp_path / "data", 8)
    write_voc(tmp_path / "data", {stem: [("speck", 10, 10, 20, 20)] for stem in truth})
    options = ["--recipe", "paper", "--epochs", 1, "--size", 64, "--batch-size", 2]
    notes = cli("train", "fmcsnet", "--data", "data", *options).stderr
    assert notes.index("100% of the boxes are under 8 pixels") < notes.index("Epoch 1")
    assert "--size 256" in notes
    settings = json.loads((tmp_path / "runs" / "fmcsnet" / "run.json").read_text())["settings"]
    assert (settings["learning_rate"], settings["schedule"]) == (1e-4, "step")
