import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import edgekit
from edgekit.runtimes.contents import read_contents
from tests.tiny_files import (
    CLASSES,
    classifier_info,
    endless_onnx,
    onnx_classifier,
    save_onnx,
    tflite_classifier,
)

BUILDERS = {"tflite": tflite_classifier, "onnx": onnx_classifier}


@pytest.mark.parametrize("kind", BUILDERS)
def test_another_tools_file_is_counted_without_torch(tmp_path, kind):
    file = BUILDERS[kind](tmp_path / f"Other.{kind.upper()}", size=20, width=6)
    command = [sys.executable, "-X", "importtime", "-m", "edgekit", "inspect", file]
    done = subprocess.run([*command, "--json", "--verbose"], capture_output=True, text=True)
    result = json.loads(done.stdout)

    assert "numpy" in done.stderr and " torch" not in done.stderr
    assert result["parameters"] == 6 * 27 + 6 + CLASSES * 6
    assert result["multiply_adds"] == 20 * 20 * 6 * 27 + CLASSES * 6
    assert [(port["dtype"], port["shape"][1:]) for port in result["inputs"]] == [
        ("uint8", [20, 20, 3])
    ]
    assert result["task"] is None


def test_the_summary_names_what_xnnpack_declines(cli, tmp_path):
    tflite_classifier(tmp_path / "tiny.tflite", info=classifier_info(32))
    text = cli("inspect", "tiny.tflite").stdout
    assert "1 partition; will not take CAST" in text
    assert "4: a, b, c, d" in text and "stretch to 32 wide" in text
    assert "finished file" in cli("inspect", "tiny.tflite", "--task", "raw", status=2).stderr


def test_an_open_size_is_counted_only_once_it_is_given(tmp_path):
    file = onnx_classifier(tmp_path / "open.onnx", size="side")
    assert edgekit.inspect(file).multiply_adds is None
    assert edgekit.inspect(file, input_shape=(10, 10, 3)).multiply_adds == 100 * 8 * 27 + 32
    with pytest.raises(edgekit.InputError, match="does not fit"):
        edgekit.inspect(file, input_shape=(3, 10, 10))


def test_work_that_shapes_do_not_tell_is_unknown_and_not_zero(tmp_path):
    assert edgekit.inspect(endless_onnx(tmp_path / "loop.onnx")).multiply_adds is None


def test_external_weights_count_towards_the_size_and_must_be_there(tmp_path):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    file = onnx_classifier(tmp_path / "split.onnx", **options)
    assert edgekit.inspect(file).size_bytes == sum(f.stat().st_size for f in tmp_path.iterdir())
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(edgekit.InputError, match=r"weights\.bin"):
        edgekit.inspect(file)


def test_scales_and_zero_points_are_not_parameters(tmp_path):
    nodes = [
        helper.make_node("DequantizeLinear", ["stored", "scale", "zero"], ["weights"]),
        helper.make_node("MatMul", ["x", "weights"], ["y"]),
    ]
    constants = {
        "stored": np.ones((5, 7), np.int8),
        "scale": np.ones(7, np.float32),
        "zero": np.zeros(7, np.int8),
    }
    ports = ({"x": (TensorProto.FLOAT, [1, 2, 5])}, {"y": (TensorProto.FLOAT, [1, 2, 7])})
    result = edgekit.inspect(save_onnx(tmp_path / "q.onnx", nodes, *ports, constants))
    assert (result.precision, result.parameters, result.multiply_adds) == ("quantized", 35, 70)


@settings(max_examples=40)
@given(kind=st.sampled_from(list(BUILDERS)), share=st.floats(0, 0.98))
def test_a_file_cut_anywhere_is_refused(tmp_path, kind, share):
    file = BUILDERS[kind](tmp_path / f"cut.{kind}")
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    with pytest.raises(edgekit.InputError, match="cut short"):
        read_contents(file)


def test_counts_agree_with_pytorchs_for_a_source_and_for_both_of_its_files(tmp_path):
    import torch
    from torch import nn
    from torch.utils.flop_counter import FlopCounterMode

    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Conv2d(3, 16, 3, stride=2),
                nn.ReLU(),
                nn.Conv2d(16, 16, (3, 5), groups=16),
                nn.ReLU(),
                nn.ConvTranspose2d(16, 32, 2, stride=2),
                nn.ReLU(),
            )
            self.linear = nn.Linear(32, 16)

        def forward(self, x):
            tokens = self.layers(x).flatten(2)
            return self.linear((tokens @ tokens.transpose(1, 2)).relu())

    model, shape = Mixed().eval(), (3, 21, 17)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, *shape))
    expected = (sum(p.numel() for p in model.parameters()), counter.get_total_flops() // 2)

    preview = edgekit.inspect(model, input_shape=shape)
    assert preview.is_preview and (preview.parameters, preview.multiply_adds) == expected
    edgekit.export(model, input_shape=shape, out=tmp_path, name="mixed")
    for kind in BUILDERS:
        contents = read_contents(tmp_path / f"mixed.{kind}")
        assert (contents.stored_weights, contents.stored_multiply_adds) == expected
