"""The quantizer and its accuracy limit, judged in the real runtimes against PyTorch."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from ai_edge_litert.schema_py_generated import TensorType
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import edgekit
from edgekit.data.fingerprints import fingerprint, pack
from edgekit.info import ModelInfo, Preprocessing, SeenImages
from edgekit.pipeline.calibration_data import choose_photos
from edgekit.pipeline.closeness import CHANGED_ANSWERS_PER_POINT, TASKS
from edgekit.quantize import planner
from edgekit.quantize.rounding import _compensated
from edgekit.quantize.targets import ONNX_RUNTIME
from edgekit.runtimes.session import open_session
from tests.comparing import float_products, signal_to_noise, tflite_operators, torch_outputs
from tests.emulation import aarch64_python, x86_64_python
from tests.random_graphs import Apply

SIDE = 16
IMAGE = {"input_shape": (3, SIDE, SIDE), "mean": 0.45, "std": 0.25}
RUN_ELSEWHERE = """
import sys, numpy, onnxruntime
from ai_edge_litert.interpreter import Interpreter
x = numpy.load("x.npy")
for path in sys.argv[1:]:
    if path.endswith(".onnx"):
        y = onnxruntime.InferenceSession(path).run(None, {"image": x})[0]
    else:
        y = Interpreter(path).get_signature_runner()(image=x)["output"]
    numpy.save(path + ".npy", y)
"""


def make_photos(count, seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 5, 5, 3), np.uint8)
    return [np.asarray(Image.fromarray(image).resize((SIDE, SIDE))) for image in coarse]


def save(photos, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save(make_photos(48, 0), tmp_path_factory.mktemp("photos"))


def decibels(model, path):
    pixels = np.stack(make_photos(16, 1))
    x = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.25
    session = open_session(path)
    found = np.concatenate([session.run([photo[None]])[0] for photo in pixels])
    return signal_to_noise(found, torch_outputs(model, x)[0])


def int8_files(model, data, out, **options):
    result = edgekit.export(model.eval(), int8=True, data=data, out=out, **IMAGE | options)
    return [file for file in result.files if file.precision == "int8"]


@torch.no_grad()
def fragile():
    """One channel dwarfs the others across a hard-swish, which no balancing can cross."""
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 16, 1)
    first.weight[0] *= 400
    second.weight[:, 0] /= 400
    return nn.Sequential(first, nn.Hardswish(), second, nn.ReLU(), nn.Conv2d(16, 32, 3))


def test_only_the_fragile_layers_stay_in_float(data, tmp_path):
    for file in int8_files(fragile(), data, tmp_path, layers=True):
        assert [layer.path for layer in file.verdict.layers if layer.precision != "INT8"] == [
            "0",
            "2",
        ]
        assert [row.precision for row in file.layers] == ["float", "float", "INT8"]
        assert file.layers[2].error_share < 0.01 < sum(row.ms for row in file.layers) * 1000
        assert len(float_products(file.path)) == 2
        assert decibels(fragile(), file.path) > 30
    assert Image.open(tmp_path / "sequential-layers.png").width > 500


def test_a_wider_limit_keeps_nothing_in_float(data, tmp_path):
    for file in int8_files(fragile(), data, tmp_path, max_drop=50):
        assert float_products(file.path) == []
        assert decibels(fragile(), file.path) < 20


@pytest.mark.parametrize("options", [{"max_drop": 1e-4}, {"integer_only": True}])
def test_a_limit_that_cannot_be_met_writes_nothing(options, data, tmp_path):
    with pytest.raises(edgekit.CheckError, match="--max-drop"):
        int8_files(fragile(), data, tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


@torch.no_grad()
def test_uneven_dead_and_silent_channels_stay_int8_and_right(data, tmp_path):
    torch.manual_seed(0)
    first, depthwise, silent = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 1)
    gains = torch.logspace(-2, 1, 8)
    first.weight *= gains.view(-1, 1, 1, 1)
    first.bias *= gains
    depthwise.weight /= gains.view(-1, 1, 1, 1)
    depthwise.weight[3] *= 1e-12
    depthwise.bias[3] = 0.7
    silent.bias -= 100
    residual = Apply(lambda x, layer: x + layer(x).relu(), silent)
    model = nn.Sequential(first, nn.ReLU(), depthwise, residual, nn.Conv2d(8, 4, 1))
    for file in int8_files(model, data, tmp_path):
        assert float_products(file.path) == []
        assert decibels(model, file.path) > 30


def test_integer_only_has_no_float_before_its_last_step(data, tmp_path):
    torch.manual_seed(0)
    gate = Apply(
        lambda x, f: x * f(x.mean((2, 3), keepdim=True)),
        nn.Sequential(nn.Conv2d(8, 8, 1), nn.Hardsigmoid()),
    )
    norm = Apply(lambda x, f: f(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.LayerNorm(8))
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.SiLU(), gate, nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1)),
        *(nn.Hardswish(), nn.MaxPool2d(3, 1, 1), norm, nn.GELU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 6), nn.Softmax(1)),
    )
    (file,) = int8_files(model, data, tmp_path, integer_only=True)
    *body, (last, _) = tflite_operators(file.path)
    assert last == "DEQUANTIZE"
    assert TensorType.FLOAT32 not in {tensor.type for _, tensors in body for tensor in tensors}
    assert decibels(model, file.path) > 25


def test_integer_only_lists_what_has_no_integer_form(data, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Apply(torch.sin))
    with pytest.raises(edgekit.InputError, match="Sin in 1"):
        int8_files(model, data, tmp_path, integer_only=True)


@torch.no_grad()
def saturating():
    """Bright inputs meet neighbouring weights that are all near the largest."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 16, 1)]
    layers += [nn.Flatten(), nn.Linear(16 * 12 * 12, 8)]
    for layer in (layers[0], layers[1], layers[2], layers[4]):
        layer.weight.uniform_(0.8, 1).div_(layer.weight[0].numel())
    return nn.Sequential(layers[0], nn.ReLU(), *layers[1:])


def worst_elsewhere(python, files, folder):
    pixels = np.maximum(make_photos(1, 2)[0], 150)[None]
    np.save(folder / "x.npy", pixels)
    paths = [file.path for file in files]
    subprocess.run([*python, "-c", RUN_ELSEWHERE, *paths], cwd=folder, check=True, timeout=300)
    return min(
        signal_to_noise(np.load(f"{path}.npy") + 1e-9, open_session(path).run([pixels])[0])
        for path in paths
    )


@pytest.mark.parametrize("python", [x86_64_python, aarch64_python])
def test_int8_gives_the_same_answers_without_vnni_and_on_arm(python, data, tmp_path):
    assert worst_elsewhere(python(), int8_files(saturating(), data, tmp_path), tmp_path) > 35


def test_full_range_onnx_weights_would_saturate_without_vnni(data, tmp_path, monkeypatch):
    """Shows that the test above can fail, and that the narrower weights are still needed."""
    full_range = replace(ONNX_RUNTIME, weight_limit=planner.DEPTHWISE_LIMIT)
    monkeypatch.setitem(edgekit.pipeline.int8_search.TARGETS, "onnx", full_range)
    try:
        files = int8_files(saturating(), data, tmp_path, format="onnx")
    except edgekit.CheckError:
        pytest.skip("this CPU saturates too")
    assert worst_elsewhere(x86_64_python(), files, tmp_path) < 20


def chosen(folder, tmp_path, seen=SeenImages(), task="raw", labels=()):  # noqa: B008
    rule = Preprocessing(3, SIDE, SIDE, (0,) * 3, (1,) * 3)
    photos = choose_photos(folder, None, ModelInfo("m", task, rule, labels, seen=seen), tmp_path)
    sides = photos.calibrating, photos.judging
    return photos, *([fingerprint(feed[0][0]) for feed in side] for side in sides)


def test_copies_and_test_photos_are_kept_out_of_judging(tmp_path):
    photos = make_photos(20, 0)
    save(photos + photos, tmp_path / "data/train")
    save(make_photos(9, 1), tmp_path / "data/Test")
    _, calibrating, judging = chosen(tmp_path / "data", tmp_path)
    assert len(calibrating) == len(judging) == 10
    assert sorted(calibrating + judging) == sorted(map(fingerprint, photos))


def test_a_runs_training_photos_calibrate_and_its_validation_photos_judge(tmp_path):
    photos = make_photos(30, 0)
    train, val = (set(map(fingerprint, part)) for part in (photos[:18], photos[18:24]))
    seen = SeenImages(pack(train), pack(val))
    _, calibrating, judging = chosen(save(photos, tmp_path / "all"), tmp_path, seen)
    assert (set(calibrating), set(judging)) == (train, val)
    with pytest.raises(edgekit.InputError, match="not trained on"):
        chosen(save(photos[:18], tmp_path / "train"), tmp_path, seen)


def test_enough_labels_are_matched_by_name(tmp_path):
    classes = {"Dog": make_photos(320, 0), "fox": make_photos(320, 1)}
    for name, photos in classes.items():
        save(photos, tmp_path / "data" / name)
    labels = ("fox", "cat", "dog")
    photos, _, judging = chosen(tmp_path / "data", tmp_path, task="classify", labels=labels)
    dogs = set(map(fingerprint, classes["Dog"]))
    assert photos.truth == [2 if digest in dogs else 0 for digest in judging]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(0.02, 0.3))
def test_the_expected_share_of_changed_answers_is_the_real_share(seed, noise):
    rng = np.random.default_rng(seed)
    exact = 3 * rng.standard_normal((240_000, 10))
    found = exact + noise * rng.standard_normal(exact.shape)
    real = 100 * np.mean(exact.argmax(1) != found.argmax(1))
    expected = TASKS["classify"].closeness(exact, found, None)
    assert expected * CHANGED_ANSWERS_PER_POINT == pytest.approx(real, rel=0.2)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(20, 150), st.integers(1, 3))
def test_compensated_rounding_beats_nearest_on_correlated_inputs(seed, width, groups):
    rng = torch.Generator().manual_seed(seed)
    sources = torch.randn(groups, width, 5, generator=rng) @ torch.randn(
        groups, 5, 400, generator=rng
    )
    inputs = sources + 0.2 * torch.randn(groups, width, 400, generator=rng)
    weights = 60 * torch.rand(groups, 16, width, generator=rng) - 30
    rounded = _compensated(weights, inputs @ inputs.mT / 400, 64)
    assert torch.equal(rounded, rounded.round())
    assert ((rounded - weights) @ inputs).norm() < 0.6 * (
        (weights.round() - weights) @ inputs
    ).norm()
