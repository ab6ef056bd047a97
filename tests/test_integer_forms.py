"""The writers' faster INT8 forms give what the plain plan gives, simulated in PyTorch."""

import numpy as np
import onnx
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from edgekit.graph.interpreter import Interpreter
from edgekit.pipeline.int8_search import TARGETS
from edgekit.quantize.planner import calibrate
from edgekit.runtimes.session import open_session
from tests.comparing import signal_to_noise, tflite_operators
from tests.random_graphs import Apply
from tests.test_operators import convert
from tests.test_splitting import excite


def checked_files(model, folder, shape, mean=0.4):
    graph, written = convert(model, folder, input_shape=shape, mean=mean, std=0.3)
    pixels = np.random.default_rng(0).integers(0, 256, (8, 1, *shape[1:], shape[0]), np.uint8)
    feeds, paths = [[x] for x in pixels], {}
    planners = calibrate(graph, "raw", feeds, list(TARGETS.values()), max_drop=1)
    for kind, planner in zip(TARGETS, planners, strict=True):
        plan = planner.plan(0)
        paths[kind] = written(plan, kind)
        expected = Interpreter(plan).run(feeds[0])[plan.outputs[0]].numpy()
        [found] = open_session(paths[kind]).run(feeds[0])
        # A sum that lies halfway between two steps may round either way.
        assert np.array_equal(found, expected) or signal_to_noise(found, expected) > 40
    return paths


def onnx_nodes(path):
    graph = onnx.load(path).graph
    sizes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    sizes |= {node.output[0]: sizes.get(node.input[0]) for node in graph.node}
    return [(node.op_type, sizes.get(node.input[:2][-1])) for node in graph.node]


@settings(max_examples=15)
@given(
    channels=st.sampled_from([1, 3]),
    width=st.integers(7, 18),
    kernel=st.integers(1, 7),
    stride=st.sampled_from([1, 2, 4]),
    padding=st.integers(0, 4),
    mean=st.sampled_from([0, 0.4]),
)
def test_pixels_read_in_runs(tmp_path_factory, channels, width, kernel, stride, padding, mean):
    torch.manual_seed(0)
    model = nn.Conv2d(channels, 5, (3, kernel), stride, (1, padding))
    paths = checked_files(model, tmp_path_factory.mktemp("runs"), (channels, 6, width), mean)
    [weight] = [sizes for name, sizes in onnx_nodes(paths["onnx"]) if name == "Conv"]
    assert weight[1] == 4 * channels


def test_ragged_depthwise_blocks_are_filled(tmp_path):
    torch.manual_seed(0)
    depthwise = [nn.Conv2d(20, 20, 3, groups=20) for _ in range(2)]
    model = nn.Sequential(nn.Conv2d(3, 20, 1), *depthwise, nn.ReLU(), nn.Conv2d(20, 4, 1))
    nodes = onnx_nodes(checked_files(model, tmp_path, (3, 12, 12))["onnx"])
    assert nodes.count(("Conv", [32, 1, 3, 3])) == 2


def test_a_gated_depthwise_block_is_filled(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, 3, groups=6), excite(6))
    paths = checked_files(model.append(nn.Conv2d(6, 4, 1)), tmp_path, (3, 12, 12))
    assert ("Conv", [16, 1, 3, 3]) in onnx_nodes(paths["onnx"])


def test_linear_layers_on_tokens_become_convolutions(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 2, 2), nn.Linear(8, 12)
    model = Apply(lambda x, embed, mix: mix(embed(x).flatten(2).transpose(1, 2)), *layers)
    assert ("Conv", [12, 8, 1, 1]) in onnx_nodes(checked_files(model, tmp_path, (3, 8, 8))["onnx"])


def test_a_relu_beside_negative_values_stays_on_integers(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 2, 2), nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(8, 4, 1)
    model = Apply(lambda x, f, g, mix: mix(torch.cat([f(x).relu(), g(x)], 1)), *layers)
    paths = checked_files(model, tmp_path, (3, 8, 8))
    assert "RELU" not in dict(tflite_operators(paths["tflite"]))
    assert "Relu" not in dict(onnx_nodes(paths["onnx"]))
