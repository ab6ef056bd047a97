import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics
from torch import nn

import edgekit
from edgekit import InputError
from edgekit.networks.checkpoint import load_checkpoint, save_checkpoint
from edgekit.networks.feature_maps import stage_maps
from edgekit.networks.loading import load_source
from edgekit.networks.source import SourceOptions
from edgekit.networks.veloxnet import VeloxNet
from edgekit.pipeline.class_scores import score_classes
from tests.made_up_photos import TINTS, write_classes

# With these, each colour channel is the score of the class that is tinted in it.
BY_COLOUR = {"input_shape": (3, 16, 16), "mean": 0, "std": 1, "labels": list(TINTS)}
MEAN_COLOUR = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with photos/, a run on them, and its exports."""
    root = tmp_path_factory.mktemp("project")
    write_classes(root / "photos", 7)
    tiny = {"size": 32, "epochs": 1, "options": {"width": 16, "depth": 3}}
    run = edgekit.train("veloxnet", root / "photos", out=root / "runs" / "a", **tiny)
    edgekit.export(run.checkpoint, out=root / "exports")
    return root


def test_scores_are_those_counted_by_hand(tmp_path):
    write_classes(tmp_path, 3, tints={"Green_Leaf": TINTS["green leaf"], "sky": TINTS["sky"]})
    write_classes(tmp_path, 1, seed=1, tints={"sky": TINTS["green leaf"]})
    write_classes(tmp_path, 1, seed=2, tints={"sky": TINTS["café"]})
    result = edgekit.eval(MEAN_COLOUR, tmp_path, out=tmp_path, **BY_COLOUR)
    assert result.confusion.counts == [[0, 0, 0], [0, 3, 0], [1, 1, 3]]
    assert result.scores["accuracy"] == 75
    assert result.scores["macro_recall"] == pytest.approx(80)
    assert result.scores["weighted_f1"] == pytest.approx(100 * (3 * 6 / 7 + 5 * 6 / 8) / 8)
    assert (tmp_path / "sequential-confusion.png").is_file()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_weighted_f1_is_scikit_learns(pairs):
    truth, predicted = zip(*pairs, strict=True)
    expected = 100 * metrics.f1_score(truth, predicted, average="weighted", zero_division=0)
    assert score_classes(truth, predicted, "abcd")[0]["weighted_f1"] == pytest.approx(expected)


@pytest.mark.parametrize("model", ["runs/a", "exports/veloxnet.tflite", "exports/veloxnet.onnx"])
def test_seen_images_are_left_out_even_when_renamed(model, project, tmp_path):
    for number, path in enumerate(project.glob("photos/*/*")):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).save(tmp_path / path.parent.name / f"copy {number}.BMP")
    images = edgekit.eval(project / model, tmp_path).images
    assert (images.scored, images.seen_left_out, images.seen_scored) == (3, 18, 0)
    images = edgekit.eval(project / model, tmp_path, include_seen=True).images
    assert (images.scored, images.seen_scored) == (21, 18)


def test_training_images_are_refused_and_validation_images_come_with_a_warning(project, capsys):
    inputs = {"source": project / "runs/a", "data": project / "runs/a/split.csv"}
    with pytest.raises(InputError, match="trained on all 15"):
        edgekit.eval(**inputs, images=project / "photos", split="train")
    assert edgekit.eval(**inputs, images=project / "photos", split="val").images.seen_scored == 3
    assert "Warning" in capsys.readouterr().err


def test_an_abridged_record_refuses_rather_than_filters(project, tmp_path):
    weights, info = load_checkpoint(project / "runs/a/best.safetensors")
    path = tmp_path / "a.safetensors"
    save_checkpoint(path, weights, replace(info, seen=replace(info.seen, complete=False)))
    with pytest.raises(InputError, match=r"split\.csv"):
        edgekit.eval(path, project / "photos")
    result = edgekit.eval(path, project / "runs/a/split.csv", images=project / "photos")
    assert result.images.scored == 3


def test_exported_files_need_no_torch(project):
    script = """if True:
        import sys, edgekit
        for suffix in ("tflite", "onnx"):
            edgekit.eval(f"exports/veloxnet.{suffix}", "photos")
            edgekit.predict(f"exports/veloxnet.{suffix}", "photos/sky")
        edgekit.models()
        sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], cwd=project, check=True)


def test_models_lists_built_ins_checkpoints_and_exports(project, tmp_path, cli):
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    entries = json.loads(cli("models", "--json").stdout)
    counts = {(entry["kind"], entry["parameters"]) for entry in entries}
    own = sum(p.numel() for p in VeloxNet(3, width=16, depth=3).parameters())
    assert counts >= {("built-in", 399_366), ("checkpoint", own), ("export", own)}


def test_bad_input_is_one_message_and_exit_2(project, tmp_path, cli):
    model = project / "exports/veloxnet.tflite"
    (tmp_path / "cut.tflite").write_bytes(model.read_bytes()[:5000])
    (tmp_path / "cut.png").write_bytes((project / "photos/sky/0-0.png").read_bytes()[:200])
    write_classes(tmp_path / "pets", 1, tints={"dog": (0, 0, 0)})
    for arguments, cause in [
        (("predict", "cut.tflite", "pets"), "cut short"),
        (("predict", model, "cut.png"), "cut.png"),
        (("predict", model, "pets", "--mean", "0.5"), "--mean was fixed"),
        (("eval", model, "--data", "pets"), "does not: dog"),
    ]:
        result = cli(*arguments, status=2)
        assert cause in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_a_file_with_a_float_input_asks_for_the_normalisation(project, tmp_path):
    edgekit.export(MEAN_COLOUR, out=tmp_path, name="m", input_shape=(3, 16, 16), labels=list(TINTS))
    with pytest.raises(InputError, match="--mean and --std"):
        edgekit.eval(tmp_path / "m.tflite", project / "photos")
    result = edgekit.eval(tmp_path / "m.tflite", project / "photos", mean=0, std=1)
    assert result.scores["accuracy"] == 100


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_a_classifier_gives_probabilities_once(ending, tmp_path):
    Image.new("RGB", (20, 10), (0, 0, 255)).save(tmp_path / "a.png")
    model = nn.Sequential(MEAN_COLOUR, ending)
    (best,) = edgekit.predict(model, tmp_path / "a.png", top=1, **BY_COLOUR)[0].findings
    assert (best.label, best.score) == ("sky", pytest.approx(np.e / (np.e + 2)))


def test_pictures_overwrite_neither_photos_nor_each_other(project, tmp_path):
    predictions = edgekit.predict(MEAN_COLOUR, project / "photos", out=tmp_path, **BY_COLOUR)
    assert len(list(tmp_path.iterdir())) == len(predictions) == 21
    with pytest.raises(InputError, match="overwrite an input"):
        edgekit.predict(MEAN_COLOUR, tmp_path, out=tmp_path, **BY_COLOUR)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_a_mask_lies_on_the_photo(resize, tmp_path):
    classes = np.zeros((32, 64), np.uint8)
    classes[16:], classes[:, 40:] = 1, 2
    Image.fromarray(255 * np.eye(3, dtype=np.uint8)[classes]).save(tmp_path / "a.png")
    out = tmp_path / "out"
    edgekit.predict(nn.Identity(), tmp_path / "a.png", out=out, resize=resize, **BY_COLOUR)
    if resize == "crop":
        classes[:, :16] = classes[:, 48:] = 255
    np.testing.assert_array_equal(Image.open(out / "a-mask.png"), classes)
    assert Image.open(out / "a.jpg").size == (64, 32)


def test_feature_maps_are_each_stages_output(project, tmp_path):
    source = load_source(VeloxNet(width=16, depth=3), SourceOptions(input_shapes=((3, 64, 64),)))
    image = torch.rand(1, 3, 64, 64)
    maps = stage_maps(source, image.numpy())
    assert [m.shape for m in maps.values()] == [(16, side, side) for side in (31, 15, 7, 3)]
    expected = source.model.forward_features(image)[0].detach()
    np.testing.assert_allclose([*maps.values()][-1], expected, atol=1e-6)
    photo = project / "photos/sky/0-0.png"
    edgekit.predict(project / "runs/a", photo, features=True, out=tmp_path)
    assert np.asarray(Image.open(tmp_path / "0-0-features.png")).std() > 10


def test_feature_maps_of_graph_files(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 2, 2), nn.ReLU(), nn.Conv2d(4, 5, 2, 2)).eval()
    image = torch.rand(1, 3, 16, 16)
    program = torch.export.export(model, (image,))
    torch.export.save(program, tmp_path / "a.pt2")
    torch.onnx.export(program, f=tmp_path / "a.onnx")
    for name in ("a.pt2", "a.onnx"):
        first, last = stage_maps(load_source(tmp_path / name), image.numpy()).values()
        np.testing.assert_allclose(first, model[:2](image)[0].detach(), atol=1e-6)
        np.testing.assert_allclose(last, model(image)[0].detach(), atol=1e-6)
