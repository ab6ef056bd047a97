import csv
import json
import shutil
import socket
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import edgekit
from edgekit import InputError
from edgekit.data.fingerprints import unpack
from edgekit.data.labelled import read_labelled
from edgekit.networks.checkpoint import load_checkpoint
from edgekit.networks.registry import BUILT_IN
from edgekit.training.run_folder import workspace
from tests.made_up_photos import TINTS, write_classes

TINY = {"size": 32, "batch_size": 8, "options": {"width": 16, "depth": 3}}
TINY_FLAGS = ["--size", 32, "--batch-size", 8, "--set", "width=16", "--set", "depth=3"]
FROZEN = {"epochs": 1, "learning_rate": 1e-12, "size": 32, "batch_size": 8}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"), 14)


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    return edgekit.train("veloxnet", photos, out=tmp_path_factory.mktemp("run"), epochs=12, **TINY)


def test_the_model_learns_and_is_scored_on_the_images_that_were_kept_back(run, photos):
    assert run.splits == {"train": 30, "val": 6, "test": 6}
    result = edgekit.eval(run.checkpoint, photos)
    assert (result.images.scored, result.images.seen_left_out) == (6, 36)
    assert result.scores["accuracy"] == run.score == 100


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_any_kind_of_teacher_adds_a_loss(name, run, photos, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    teacher = timm.create_model(name)
    monkeypatch.setattr(timm, "create_model", lambda *arguments, **keywords: teacher)
    taught = edgekit.train(
        "veloxnet", photos, out=tmp_path, epochs=1, teacher=f"timm:{name}", **TINY
    )
    # An untrained projection is unlike the teacher at both of its maps, which weigh 3 each.
    assert taught.history[0].loss > run.history[0].loss + 3


def test_the_run_folder_holds_results_and_nothing_private(run, photos):
    files = {path.name: path for path in run.checkpoint.parent.iterdir()}
    assert set(files) == {
        "best.safetensors",
        "run.json",
        "split.csv",
        "curves.png",
        "confusion.png",
    }
    assert not [name for name, path in files.items() if bytes(photos.parent) in path.read_bytes()]
    assert all(np.asarray(Image.open(picture)).std() > 10 for picture in run.pictures)
    assert Counter(s.split for s in read_labelled(files["split.csv"], photos)) == run.splits


def test_a_finished_run_is_never_overwritten(run, photos):
    before = run.checkpoint.read_bytes()
    with pytest.raises(InputError, match="finished run"):
        edgekit.train("veloxnet", photos, out=run.checkpoint.parent, **TINY)
    assert run.checkpoint.read_bytes() == before


def test_two_runs_cannot_share_a_folder(photos, tmp_path):
    with workspace(tmp_path, 0), pytest.raises(InputError, match="Another run"):
        edgekit.train("veloxnet", photos, out=tmp_path, **TINY)


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(photos, tmp_path, cli):
    arguments = ["train", "veloxnet", "--data", photos, "--out", "cut", "--epochs", 20, *TINY_FLAGS]
    command = [sys.executable, "-m", "edgekit", *map(str, arguments)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"Epoch 3/"))
        process.kill()
    with pytest.raises(InputError, match=r"other settings \(seed, data\)"):
        edgekit.train("veloxnet", photos, out=tmp_path / "cut", epochs=20, seed=1, **TINY)
    resumed = cli(*arguments)
    assert "Resuming after epoch" in resumed.stderr
    assert "edgekit export cut/best.safetensors" in resumed.stdout.replace("\\", "/")
    assert not list((tmp_path / "cut").glob(".work*"))
    whole = edgekit.train("veloxnet", photos, out=tmp_path / "whole", epochs=20, **TINY)
    cut = load_checkpoint(tmp_path / "cut" / "best.safetensors")[1]
    assert cut.weights_hash == load_checkpoint(whole.checkpoint)[1].weights_hash


def test_two_processes_under_torchrun_share_each_epoch(photos, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", "edgekit"]
    arguments = ["train", "veloxnet", "--data", photos, "--epochs", 16, "--json", *TINY_FLAGS]
    done = subprocess.run(list(map(str, launcher + arguments)), cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"Epoch 16/16") == 1
    checkpoint = tmp_path / json.loads(done.stdout)["checkpoint"]
    assert edgekit.eval(checkpoint, photos).scores["accuracy"] == 100
    # An epoch has four batches, so each process took two steps in it.
    steps = load_checkpoint(checkpoint)[0]["input_norm.num_batches_tracked"]
    assert steps == 2 * json.loads(done.stdout)["best_epoch"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_fine_tuning_keeps_the_shipped_body_terms_and_seen_images(tmp_path):
    # As many classes as the shipped model has: its head must still go.
    tints = {f"class {n}": (30 * n, 0, 0) for n in range(5)}
    data = write_classes(tmp_path / "data", 3, tints=tints)
    shipped, before = load_checkpoint(BUILT_IN["veloxnet"].weights)
    result = edgekit.train("veloxnet", data, out=tmp_path / "run", **FROZEN)
    weights, after = load_checkpoint(result.checkpoint)
    assert torch.allclose(weights["stem.weight"], shipped["stem.weight"])
    assert not torch.allclose(weights["head.weight"], shipped["head.weight"], atol=0.01)
    assert after.terms == before.terms
    assert len(unpack(after.seen.train) - unpack(before.seen.train)) == 5
    assert unpack(after.seen.train) > unpack(before.seen.train)


def test_a_checkpoint_trains_on_with_its_head(run, photos, tmp_path):
    result = edgekit.train(run.checkpoint, photos, out=tmp_path, **FROZEN)
    heads = [load_checkpoint(r.checkpoint)[0]["head.weight"] for r in (run, result)]
    assert torch.allclose(*heads)


@pytest.mark.parametrize("model", ["timm:test_resnet", "torchvision:squeezenet1_1"])
def test_zoo_models_fine_tune_into_checkpoints_that_stand_alone(model, photos, tmp_path):
    library, name = model.split(":")
    module = pytest.importorskip(library)
    start = module.create_model(name) if library == "timm" else module.models.get_model(name)
    torch.save(start.state_dict(), tmp_path / "start.pt")
    result = edgekit.train(model, photos, out=tmp_path, weights=tmp_path / "start.pt", **FROZEN)
    first, value = next(iter(start.state_dict().items()))
    assert torch.allclose(load_checkpoint(result.checkpoint)[0][first], value)
    (prediction,) = edgekit.predict(result.checkpoint, next(photos.glob("*/*")))
    assert {found.label for found in prediction.findings} == set(TINTS)


@pytest.mark.parametrize(
    "change",
    [
        {"gate": "dense"},
        {"gate": "pointwise"},
        {"gate": "none"},
        {"residual": False},
        {"norm": False},
    ],
    ids=str,
)
def test_ablations_train_and_export(change, photos, tmp_path):
    settings = TINY | {"size": 72, "options": TINY["options"] | change}
    result = edgekit.train("veloxnet", photos, out=tmp_path, epochs=2, **settings)
    edgekit.export(result.checkpoint, out=tmp_path)
    image = next(photos.glob("*/*"))
    own, exported = (
        {found.label: found.score for found in edgekit.predict(model, image)[0].findings}
        for model in (result.checkpoint, tmp_path / "veloxnet.tflite")
    )
    assert exported == pytest.approx(own, abs=1e-4)


def test_the_paper_recipe_is_adam_at_a_constant_rate_from_scratch(photos, tmp_path):
    edgekit.train("veloxnet", photos, out=tmp_path, recipe="paper", epochs=1, size=32)
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    paper = {"optimizer": "adam", "learning_rate": 0.001, "batch_size": 32, "schedule": "constant"}
    assert settings.items() >= (paper | {"starting weights": ""}).items()


def test_copies_of_a_photo_stay_in_one_split(tmp_path):
    data = write_classes(tmp_path / "data", 10)
    for path in list(data.glob("*/*")):
        Image.open(path).resize((128, 72)).save(path.with_suffix(".jpg"), quality=95)
    edgekit.train("veloxnet", data, out=tmp_path / "run", epochs=1, **TINY)
    with (tmp_path / "run" / "split.csv").open(encoding="utf-8-sig") as table:
        sides = {(row["path"][:-4], row["split"]) for row in csv.DictReader(table)}
    assert Counter(split for _, split in sides) == {"train": 18, "val": 6, "test": 6}


def test_an_image_in_two_given_splits_is_pointed_out(tmp_path, capsys):
    write_classes(tmp_path / "train", 4)
    write_classes(tmp_path / "test", 1, seed=1)
    shutil.copy(tmp_path / "train/sky/0-0.png", tmp_path / "test/sky/copy.png")
    edgekit.train("veloxnet", tmp_path, out=tmp_path / "run", epochs=1, **TINY)
    assert "copy.png (test)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 0}, "--epochs must be above 0"),
        ({"options": {"width": "wide"}}, "width cannot be 'wide'"),
        ({"options": {"gates": "none"}}, "no option 'gates'"),
        ({"model": "resnet18"}, "Cannot train resnet18"),
        ({"data": "empty"}, "no labelled images"),
        ({"data": "one"}, "two classes or more"),
        ({"data": "corrupt"}, r"Cannot read the image .*bad\.jpg"),
        ({"out": "file/run"}, "Cannot write to"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(change, message, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    write_classes(tmp_path / "one", 3, tints={"sky": (0, 0, 0)})
    (write_classes(tmp_path / "corrupt", 3) / "sky" / "bad.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(InputError, match=message):
        edgekit.train(**{"model": "veloxnet", "data": photos, "out": "run"} | TINY | change)
    assert not (tmp_path / "run").exists()
