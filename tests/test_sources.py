import argparse
import json
import os

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import edgekit
from edgekit import InputError
from edgekit.cli.source_options import source_keywords
from edgekit.data.label_files import read_labels
from edgekit.data.preprocessing import fit_image, normalise
from edgekit.networks.loading import load_source
from edgekit.networks.running import source_runner
from edgekit.networks.source import SourceOptions
from edgekit.networks.veloxnet import VeloxNet
from tests.made_up_photos import photo

SHAPE = (3, 8, 8)
IMAGE = torch.rand(1, *SHAPE, generator=torch.Generator().manual_seed(0))


def load(source, **keywords):
    return load_source(source, SourceOptions.of(**keywords))


def small(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers).eval()


def assert_same_answer(source, model, image=IMAGE):
    with torch.no_grad():
        expected = model.eval()(image)
    np.testing.assert_allclose(source_runner(source)([image.numpy()])[0], expected, atol=1e-6)


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: weights,
        lambda weights: prefixed("module.", weights),
        lambda weights: {"model": prefixed("module._orig_mod.", weights), "best": np.float64(1)},
        lambda weights: {"epoch": 3, "state_dict": prefixed("net.", weights)},
        lambda weights: {"my weights": weights, "history": np.zeros(3)},
        lambda weights: {"state_dict": small(2).state_dict(), "state_dict_ema": weights},
    ],
    ids=["plain", "DataParallel", "compiled", "Lightning", "any key", "EMA"],
)
def test_weights_load_as_people_save_them(wrap, tmp_path):
    torch.save(wrap(small(1).state_dict()), tmp_path / "w.pth")
    assert_same_answer(load(small(), weights=tmp_path / "w.pth", input_shape=SHAPE), small(1))


def test_safetensors_load_whatever_their_name(tmp_path):
    safetensors.torch.save_model(small(1), tmp_path / "w.bin")
    assert_same_answer(load(small(), weights=tmp_path / "w.bin", input_shape=SHAPE), small(1))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "0.bias"}, "missing 0.bias"),
        (lambda w: w | {"extra": torch.ones(1)}, "unexpected extra"),
        (lambda w: w | {"0.bias": torch.ones(7)}, r"0.bias is \[7\], not \[4\]"),
        (lambda w: w | {"0.bias": torch.full([4], torch.nan)}, "NaN in 0.bias"),
        (lambda w: {"generator": w, "critic": w}, "several models"),
        (lambda w: small(), "state_dict"),
    ],
)
def test_wrong_weights_are_refused(spoil, message, tmp_path):
    torch.save(spoil(small().state_dict()), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load(small(), weights=tmp_path / "w.pt", input_shape=SHAPE)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (os.fspath(self.path), "w")


def test_a_pickle_in_a_weights_file_never_runs(tmp_path):
    content = {"model": small(1).state_dict(), "hook": Touches(tmp_path / "ran")}
    torch.save(content, tmp_path / "w.pt")
    assert_same_answer(load(small(), weights=tmp_path / "w.pt", input_shape=SHAPE), small(1))
    torch.save(content, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match="needs code"):
        load(small(), weights=tmp_path / "old.pt", input_shape=SHAPE)
    assert not (tmp_path / "ran").exists()


def test_the_callers_module_is_left_as_it_was():
    model = nn.DataParallel(small()).train().double()
    source = load(model, input_shape=SHAPE)
    assert model.module.training and model.module[0].weight.dtype == torch.float64
    assert_same_answer(source, small())


def test_each_users_file_imports_its_own_models_package(tmp_path):
    for width in (2, 5):
        package = tmp_path / f"project {width}" / "models"
        package.mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "sizes.py").write_text(f"WIDTH = {width}")
        factory = "\nimport torch\ndef build(): return torch.nn.Conv2d(3, WIDTH, 1)"
        (package / "inner.py").write_text("from .sizes import WIDTH" + factory)
        (package.parent / "net.py").write_text("from models.sizes import WIDTH" + factory)
        for file in (package.parent / "net.py", package / "inner.py"):
            assert load(f"{file}:build", input_shape=SHAPE).model.out_channels == width


@pytest.mark.parametrize(
    ("factory", "message"),
    [("", "defines: fails, number"), (":fails", "ZeroDivisionError at line 1"), (":number", "int")],
)
def test_a_factory_that_fails_is_explained(factory, message, tmp_path):
    (tmp_path / "net.py").write_text("def fails(): 1 / 0\ndef number(): return 1")
    with pytest.raises(InputError, match=message):
        load(f"{tmp_path / 'net.py'}{factory}", input_shape=SHAPE)


def test_a_pt2_with_an_open_batch_is_fixed_to_one(tmp_path):
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(small(), (torch.zeros(2, *SHAPE),), dynamic_shapes=batch)
    torch.export.save(program, tmp_path / "a.pt2")
    source = load(tmp_path / "a.pt2")
    assert source.input_shapes == ((1, *SHAPE),)
    assert_same_answer(source, small())


def test_a_pt2_in_training_mode_is_refused(tmp_path):
    torch.export.save(torch.export.export(small().train(), (IMAGE,)), tmp_path / "a.pt2")
    with pytest.raises(InputError, match="training mode"):
        load(tmp_path / "a.pt2")


def test_an_old_onnx_file_with_external_data_and_open_sizes(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 3, opset_import: ["" : 9]>
        old (float[N, 3, H, W] x, float[4, 3, 3, 3] w) => (float[N, 4, A, B] y) { y = Conv(x, w) }
    """)
    convolution = nn.Conv2d(3, 4, 3, bias=False)
    weights = convolution.weight.detach().numpy()
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    path = tmp_path / "old.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.data", size_threshold=0)
    with pytest.raises(InputError, match="Add --input-shape"):
        load(path)
    source = load(path, input_shape=SHAPE)
    assert source.files == [path, tmp_path / "w.data"]
    assert_same_answer(source, convolution)
    (tmp_path / "w.data").unlink()
    with pytest.raises(InputError, match=r"w\.data"):
        load(path, input_shape=SHAPE)


@pytest.mark.parametrize("name", ["a.onnx", "a.pt2", "a.safetensors", "a.pth", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_a_cut_file_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load(tmp_path / name)


def test_a_checkpoint_of_timms_training_script(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet", num_classes=1000, global_pool="max")
    average = timm.utils.ModelEmaV3(model)
    nn.init.normal_(model.fc.weight)
    options = argparse.Namespace(
        model="test_resnet", gp="max", img_size=32, mean=[0.1] * 3, std=None
    )
    optimizer = torch.optim.SGD(model.parameters())
    saver = timm.utils.CheckpointSaver(model, optimizer, options, average, checkpoint_dir=tmp_path)
    saver.save_checkpoint(0, 1.0)
    source = load("timm:test_resnet", weights=tmp_path / "model_best.pth.tar")
    assert source.info.labels[:2] == ("0", "1") and not source.info.label_aliases
    assert (source.info.preprocessing.height, source.info.preprocessing.mean) == (32, (0.1,) * 3)
    assert_same_answer(source, average.module, torch.rand(1, 3, 32, 32))


def test_the_class_count_comes_from_the_weights(tmp_path):
    model = VeloxNet(classes=7)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    source = load("veloxnet", weights=tmp_path / "w.pt", input_shape=(3, 32, 32))
    assert len(source.info.labels) == 7 and source.calibration is None and not source.info.terms
    assert_same_answer(source, model, torch.rand(1, 3, 32, 32))


def test_a_pretrained_timm_model_answers_as_timm_does(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    picture = photo(np.random.default_rng(0), (90, 20, 60), (427, 240))
    picture.save(tmp_path / "a.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        score, index = model(transform(picture)[None]).softmax(1)[0].max(0)
    (best,) = edgekit.predict("timm:mobilenetv3_small_100", tmp_path / "a.png", top=1)[0].findings
    assert timm.data.ImageNetInfo().index_to_description(index).startswith(best.label)
    assert best.score == pytest.approx(score.item(), abs=1e-4)


@given(st.sampled_from(["resnet18", "resnet50", "swin_t", "inception_v3"]), st.integers(150, 700))
def test_torchvisions_preprocessing_is_matched(name, width):
    models = pytest.importorskip("torchvision").models
    from edgekit.networks.torchvision_models import preprocessing

    picture = photo(np.random.default_rng(width), (90, 20, 60), (width, 300))
    rule = preprocessing(name)
    ours = normalise(fit_image(np.asarray(picture), rule)[None], rule)[0]
    theirs = models.get_model_weights(name).DEFAULT.transforms()(picture)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_normalisation_is_never_guessed():
    assert load(small(), input_shape=SHAPE).info.preprocessing is None
    rule = load(small(), input_shape=(1, *SHAPE), mean=0, std=[1, 2, 3]).info.preprocessing
    assert (rule.mean, rule.std, rule.height) == ((0, 0, 0), (1, 2, 3), 8)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"input_shape": None}, "Add --input-shape"),
        ({"input_shape": (1, 8, 8)}, "fails on an input of 1,8,8"),
        ({"input_shape": (3, 9000, 9000)}, "out of range"),
        ({"mean": 0.5}, "both --mean and --std"),
        ({"mean": 0, "std": 0}, "--std must be above 0"),
        ({"mean": (0, 0), "std": 1}, "one for each of 3"),
        ({"labels": ["a", "b"]}, "4 classes, but there are 2 labels"),
        ({"task": "segment"}, r"returns \[1, 4\]"),
    ],
)
def test_options_that_do_not_fit_the_model(keywords, message):
    with pytest.raises(InputError, match=message):
        load(small(), **{"input_shape": SHAPE} | keywords)


def test_a_model_past_the_formats_limit_is_refused_before_it_is_copied():
    with pytest.raises(InputError, match=r"2\.5 GB of weights"):
        load(nn.Linear(25_000, 25_000, device="meta"), input_shape=(25_000,))


def test_the_command_lines_numbers():
    keywords = source_keywords(None, ["3x8x8", "(1, 2)"], "0.5", "[1, 2, 3]", None, None, None)
    options = SourceOptions.of(**keywords)
    assert options == SourceOptions(None, ((3, 8, 8), (1, 2)), (0.5,), (1, 2, 3))
    with pytest.raises(InputError, match="--input-shape"):
        source_keywords(None, ["big"], None, None, None, None, None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "café\r\n\r\n 2 doors \r\n".encode("utf-8-sig")),
        ("a.txt", "cafe\u0301\n2 doors".encode("utf-16")),
        ("a.txt", "0 café\n1 2 doors\n".encode()),
        ("a.JSON", json.dumps(["café", "2 doors"]).encode()),
        ("a.json", json.dumps({"2 doors": 1, "café": 0}).encode()),
        ("a.json", json.dumps({"1": "2 doors", "0": "café"}).encode()),
    ],
)
def test_label_files(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert read_labels(tmp_path / name) == ("café", "2 doors")
