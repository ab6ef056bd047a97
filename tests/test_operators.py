"""Both formats against PyTorch, on random graphs and on operators that those do not reach."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase, given, settings
from torch import nn

from edgekit.graph.passes import optimize
from edgekit.networks.loading import load_source
from edgekit.networks.source import SourceOptions
from edgekit.pipeline.conversion import WRITERS, to_graph
from edgekit.quantize.planner import calibrate
from edgekit.quantize.targets import LITERT, ONNX_RUNTIME
from edgekit.runtimes.session import open_session
from tests.comparing import signal_to_noise, tflite_operators, torch_outputs
from tests.random_graphs import Apply, models


def convert(model, folder, **options):
    source = load_source(model, SourceOptions.of(**options))
    graph = to_graph(source)
    optimize(graph)
    return graph, lambda graph, kind: write(graph, kind, source.info, folder)


def write(graph, kind, info, folder):
    path = folder / f"model.{kind}"
    path.write_bytes(WRITERS[kind](graph, info))
    if kind == "onnx":
        onnx.checker.check_model(path, full_check=True)
    return path


def assert_close(path, feed, expected):
    for found, wanted in zip(open_session(path).run(feed), expected, strict=True):
        assert found.shape == wanted.shape
        assert np.abs(found - wanted).max() <= 1e-4 * np.abs(wanted).max() + 1e-5


@settings(max_examples=40, phases=[Phase.generate])
@given(models())
def test_random_graphs_match_pytorch(tmp_path_factory, drawn):
    (model, (c, h, w)), folder = drawn, tmp_path_factory.mktemp("graph")
    graph, written = convert(model, folder, input_shape=(c, h, w), mean=0.4, std=0.3)
    feeds = [[x] for x in np.random.default_rng(0).integers(0, 256, (16, 1, h, w, c), np.uint8)]
    x = (torch.from_numpy(feeds[0][0]).permute(0, 3, 1, 2).contiguous() / 255 - 0.4) / 0.3
    expected = torch_outputs(model, x)
    planners = calibrate(graph, "raw", feeds, [LITERT, ONNX_RUNTIME], max_drop=1)
    for kind, planner in zip(WRITERS, planners, strict=True):
        assert_close(written(graph, kind), feeds[0], expected)
        # With and without layers in float: a misplaced scale or element leaves no signal.
        for count in {0, planner.most_concessions // 2}:
            found = open_session(written(planner.plan(count), kind)).run(feeds[0])
            assert signal_to_noise(found[0], expected[0]) > 15


def _assign_part(x):
    y = x.clone()
    y[:, 1:3] = x[:, :2].sigmoid()
    y[..., ::2] = 0
    return y


def _spelled_out_norm(x):
    centred = x - x.mean(1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 1e-5)


def _attend(x, layer):
    tokens = x.flatten(2).transpose(1, 2)
    return layer(tokens, tokens, tokens)


def _attend_then_merge_heads(x):
    heads = x.transpose(1, 2)
    attended = F.scaled_dot_product_attention(heads, heads, heads, attn_mask=x[:, :1, :4, :4])
    return attended.transpose(1, 2).reshape(1, 2, 2, 48) * 2


CASES = {
    "merged heads": Apply(_attend_then_merge_heads),
    "conv1d": Apply(lambda x, f: F.max_pool1d(f(x.flatten(2)), 3, 2, 1), nn.Conv1d(4, 6, 3, 2, 1)),
    "conv3d": Apply(lambda x, f: F.avg_pool3d(f(x[:, None]), 2), nn.Conv3d(1, 3, 3, (1, 2, 1), 1)),
    "transposed 1d": Apply(lambda x, f: f(x.flatten(2)), nn.ConvTranspose1d(4, 2, 3, 2, 1, 1)),
    "same padding": nn.Conv2d(4, 4, (2, 4), padding="same"),
    "large depthwise": nn.Conv2d(4, 4, 13, 2, 6, groups=4),
    "uneven maxima": Apply(lambda x: [F.adaptive_max_pool2d(x, n) for n in (1, 2, (4, 3), 9)]),
    "unbatched maxima": Apply(lambda x: F.adaptive_max_pool2d(x[0], (4, 2))),
    "divisor": nn.AvgPool2d(3, 2, 1, divisor_override=5),
    "attention": Apply(_attend, nn.MultiheadAttention(4, 2, batch_first=True)),
    "causal attention": Apply(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
    "einsum": Apply(lambda x: torch.einsum("bchw,bdhw->bdc", x, x.cos())),
    "assignment": Apply(_assign_part),
    "spelled-out norm": Apply(_spelled_out_norm),
    "spelled-out activations": Apply(
        lambda x: (x * F.relu6(x + 3) / 6, 0.5 * x * (1 + torch.erf(x / 2**0.5)), x.erf())
    ),
    "masks": Apply(lambda x: (torch.where(x > 0.3, x, -x), x.masked_fill((x <= 0) & (x > -1), 2))),
    "indices": Apply(lambda x: (x.argmax(1), *x.min(2), x[:, [3, 0, 0]], x[..., [1, 2], [5, 0]])),
    "statistics": Apply(
        lambda x: (x.var(1), x.std((2, 3)), x.norm(dim=1), x.logsumexp(2), x.sum())
    ),
    "unit length": Apply(lambda x: (F.normalize(x), x.log_softmax(1), F.local_response_norm(x, 3))),
    "powers": Apply(
        lambda x: (x**3, x.abs() ** 1.7, (x * x + 1).rsqrt(), x.clamp(-0.3, 0.9), 2**x)
    ),
    "repeats": Apply(lambda x: (x.repeat(1, 2, 1, 1), x[:, :1].expand(2, 3, -1, -1), x, x)),
    "windows": Apply(lambda x: (F.unfold(x, 3, stride=2), x.unfold(2, 3, 2), F.glu(x, 1))),
    "running sum": Apply(lambda x: x.cumsum(2)),
    "linear resize": Apply(lambda x: F.interpolate(x.flatten(2), 19, mode="linear")),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_pytorch(name, tmp_path):
    model, x = CASES[name].eval(), torch.randn(1, 4, 6, 8, generator=torch.manual_seed(1))
    graph, written = convert(model, tmp_path, input_shape=x.shape[1:])
    for kind in WRITERS:
        assert_close(written(graph, kind), [x.numpy()], torch_outputs(model, x))


def test_shuffles_and_layout_changes_leave_no_transpose(tmp_path):
    def forward(x, left, right, spatial, mix, tokens):
        y = F.channel_shuffle(torch.cat([left(x), right(x).relu()], 1), 2)
        return tokens(mix(spatial(y)).flatten(2).transpose(1, 2))

    layers = [nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 1), nn.Conv2d(8, 8, 3, groups=8)]
    model = Apply(forward, *layers, nn.Conv2d(8, 6, 1), nn.Linear(6, 5))
    graph, written = convert(model, tmp_path, input_shape=(3, 9, 9), mean=0, std=1)
    names = [name for name, _ in tflite_operators(written(graph, "tflite"))]
    assert sorted(set(names) - {"RESHAPE"}) == [
        *("CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "DEQUANTIZE")
    ]
    assert names.count("CONV_2D") == 4


def test_window_partition_stays_within_rank_four(tmp_path):
    def forward(x, layer):
        tiles = x.reshape(1, 4, 2, 3, 2, 4).permute(0, 4, 2, 5, 1, 3)
        return layer(tiles).permute(0, 5, 3, 1, 4, 2).flatten(1)

    model, x = Apply(forward, nn.Linear(3, 5)), torch.randn(1, 4, 6, 8)
    graph, written = convert(model, tmp_path, input_shape=x.shape[1:])
    path = written(graph, "tflite")
    assert_close(path, [x.numpy()], torch_outputs(model, x))
    assert max(len(t.shape) for _, tensors in tflite_operators(path) for t in tensors) <= 4
