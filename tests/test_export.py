"""`export` as users meet it: its files, its refusals and its failed checks."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from torch import nn

import edgekit
from edgekit.exporters.tflite import lower_arithmetic
from edgekit.graph.onnx_import.call import CONVERTERS
from edgekit.runtimes.session import open_session
from tests.comparing import torch_outputs
from tests.random_graphs import Apply

IMAGE = {"input_shape": (3, 12, 10), "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}


def classifier(seed=0, *ending):
    torch.manual_seed(seed)
    body = [nn.Conv2d(3, 5, 3, padding=1), nn.Tanh(), nn.Conv2d(5, 7, 3), nn.AdaptiveMaxPool2d(1)]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(7, 3), *ending)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("ending", [[], [nn.Softmax(1)], [nn.LogSoftmax(1)]])
def test_a_classifier_takes_pixels_and_returns_probabilities(ending, tmp_path):
    labels = ["cat", "dog", "évier"]
    result = edgekit.export(classifier(0, *ending), labels=labels, out=tmp_path, **IMAGE)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 12, 10, 3), np.uint8)
    x = torch.tensor((pixels / 255 - IMAGE["mean"]) / IMAGE["std"]).float().permute(0, 3, 1, 2)
    expected = classifier()(x).softmax(1).detach().numpy()
    assert sorted(snapshot(tmp_path)) == ["sequential.onnx", "sequential.tflite"]
    for file in result.files:
        session = open_session(file.path)
        np.testing.assert_allclose(session.run([pixels])[0], expected, atol=1e-6)
        assert session.info.labels == tuple(labels)
        assert str(Path(__file__).parent).encode() not in file.path.read_bytes()
        assert b"site-packages" not in file.path.read_bytes()


def test_several_inputs_keep_their_names_order_and_floats(tmp_path):
    class Pair(nn.Module):
        def forward(self, right, left):
            return {"sum": right + left[..., None], "nothing": None, "parts": (left * 2, right)}

    inputs = torch.randn(1, 2, 3, 4), torch.randn(1, 2, 3)
    expected = [inputs[0] + inputs[1][..., None], inputs[1] * 2, inputs[0]]
    result = edgekit.export(Pair(), input_shape=[(2, 3, 4), (2, 3)], out=tmp_path)
    for file in result.files:
        session = open_session(file.path)
        assert [spec.name for spec in session.inputs] == ["right", "left"]
        assert [spec.name for spec in session.outputs] == ["sum", "parts_0", "parts_1"]
        for found, wanted in zip(session.run([x.numpy() for x in inputs]), expected, strict=True):
            np.testing.assert_allclose(found, wanted.numpy(), rtol=1e-6)
    runner = Interpreter(str(result.files[0].path)).get_signature_runner("serving_default")
    named = runner(left=inputs[1].numpy(), right=inputs[0].numpy())
    np.testing.assert_allclose(named["parts_0"], expected[1].numpy())


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_saved_graph_exports_like_its_module(suffix, tmp_path):
    model, x = classifier().eval(), torch.rand(1, 3, 12, 10)
    saved = tmp_path / f"saved{suffix}"
    if suffix == ".pt2":
        torch.export.save(torch.export.export(model, (x,)), saved)
    else:
        batch = ({0: torch.export.Dim("batch")},)
        torch.onnx.export(
            model, (x.repeat(2, 1, 1, 1),), saved, dynamic_shapes=batch, verbose=False
        )
    for file in edgekit.export(saved, out=tmp_path / "out").files:
        found = open_session(file.path).run([x.numpy()])[0]
        np.testing.assert_allclose(found, torch_outputs(model, x)[0], atol=1e-6)
    if suffix == ".onnx":
        with pytest.raises(edgekit.InputError, match="overwrite an input"):
            edgekit.export(saved, out=tmp_path)


def test_tflite_buffers_are_aligned(tmp_path):
    (file,) = edgekit.export(classifier(), format="tflite", out=tmp_path, **IMAGE).files
    content = np.frombuffer(file.path.read_bytes(), np.uint8)
    model = schema.Model.GetRootAs(content.data)
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert {(buffer.ctypes.data - content.ctypes.data) % 16 for buffer in buffers} == {0}


def test_every_unsupported_operator_is_listed_with_its_layer(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 1),
        Apply(lambda x: x.sort(2).values),
        Apply(lambda x: torch.special.i0e(x)),
        nn.ReLU(),
        Apply(lambda x: x.atan()),
    )
    with pytest.raises(edgekit.InputError) as refusal:
        edgekit.export(model, out=tmp_path, **IMAGE)
    listed = re.findall(r"^  (\S+).*, in (\S+)$", str(refusal.value), re.MULTILINE)
    assert [(name.split(".")[-2:][0], layer) for name, layer in listed] == [
        *(("TopK", "1"), ("bessel_i0e", "2"), ("Atan", "4"))
    ]
    assert snapshot(tmp_path) == {}


def test_control_flow_on_data_is_refused_with_its_layer(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Apply(lambda x: x if x.mean() > 0 else -x))
    with pytest.raises(edgekit.InputError, match=r"layer 1 \(Apply\).*depend on the data"):
        edgekit.export(model, out=tmp_path, **IMAGE)


@pytest.mark.parametrize("stage", ["reading", "writing"])
def test_a_wrong_file_names_its_layer_and_leaves_earlier_exports(stage, tmp_path, monkeypatch):
    edgekit.export(classifier(1), out=tmp_path, **IMAGE)
    before = snapshot(tmp_path)
    if stage == "reading":
        monkeypatch.setitem(CONVERTERS, "Tanh", lambda call: call.b.unary("Sin", call.x))
    else:
        monkeypatch.setitem(lower_arithmetic.UNARY, "Tanh", "SIN")
    with pytest.raises(edgekit.CheckError, match=r"first to diverge is layer 1\b"):
        edgekit.export(classifier(2), out=tmp_path, **IMAGE)
    assert snapshot(tmp_path) == before


def test_an_interrupt_leaves_earlier_exports(tmp_path, monkeypatch):
    edgekit.export(classifier(1), out=tmp_path, **IMAGE)
    before = snapshot(tmp_path)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("edgekit.pipeline.export.median_latencies", interrupt)
    with pytest.raises(KeyboardInterrupt):
        edgekit.export(classifier(2), out=tmp_path, **IMAGE)
    assert snapshot(tmp_path) == before


def test_a_file_of_older_weights_is_pointed_out(tmp_path):
    edgekit.export(classifier(1), out=tmp_path, **IMAGE)
    result = edgekit.export(classifier(2), format="tflite", out=tmp_path, **IMAGE)
    assert result.leftovers == [tmp_path / "sequential.onnx"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"int8": True}, "--data DIR"),
        ({"data": "."}, "--int8"),
        ({"int8": True, "data": "missing"}, "no folder or file"),
        ({"int8": True, "data": ".", "mean": None, "std": None}, "--mean"),
        ({"name": "../up"}, "--name"),
        ({"max_drop": float("nan")}, "--max-drop"),
        ({"integer_only": True, "format": "onnx"}, "--format"),
        ({"out": __file__}, "Cannot write"),
    ],
)
def test_bad_options_name_the_way_out(options, message, tmp_path):
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.export(classifier(), **IMAGE | {"out": tmp_path} | options)


def test_the_command_prints_json_alone_even_if_the_model_prints(cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\ndef make():\n    print('hello')\n    return torch.nn.Conv2d(3, 2, 1)\n"
    )
    result = cli("export", "net.py:make", "--input-shape", "3,4,4", "--json")
    assert [Path(file["path"]).name for file in json.loads(result.stdout)["files"]] == [
        *("make.tflite", "make.onnx")
    ]
    assert result.stderr == "hello\n"
