"""Loud and quiet channels on grids of their own."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import edgekit
from edgekit.graph.interpreter import Interpreter
from edgekit.graph.nodes import UNARY, result
from edgekit.graph.passes import optimize
from edgekit.networks.loading import load_source
from edgekit.networks.source import SourceOptions
from edgekit.pipeline.conversion import to_graph
from edgekit.quantize import branches, splitting
from tests.comparing import float_products
from tests.random_graphs import Apply
from tests.test_int8 import decibels, int8_files, make_photos, save

ACTIVATIONS = (nn.SiLU, nn.Hardswish, nn.GELU, nn.Tanh)


def excite(width):
    gate = nn.Sequential(nn.Conv2d(width, 6, 1), nn.SiLU(), nn.Conv2d(6, width, 1), nn.Sigmoid())
    return Apply(lambda x, f: x * f(x.mean((2, 3), keepdim=True)), gate)


def residual(width):
    branch = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.SiLU())
    return Apply(lambda x, f: x - f(x), branch)


STEPS = (
    excite,
    residual,
    lambda width: nn.Conv2d(width, width, 3, padding=1, groups=width),
    lambda width: nn.Sequential(nn.Conv2d(width, width, 1), nn.Hardswish()),
    lambda width: nn.Sequential(nn.ConvTranspose2d(width, width, 2), nn.SiLU()),
    lambda width: nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2)),
    lambda width: nn.Upsample(scale_factor=2, mode="bilinear"),
    lambda width: Apply(lambda x: (x * torch.linspace(-2, 3, width).view(-1, 1, 1) + 1).tanh()),
    lambda width: Apply(
        lambda x, f: f(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
        nn.Sequential(nn.Linear(width, width), nn.GELU()),
    ),
)


@settings(max_examples=10)
@given(
    st.sampled_from(ACTIVATIONS), st.lists(st.sampled_from(STEPS), max_size=4), st.integers(24, 50)
)
def test_splitting_everything_changes_no_result(activation, steps, width):
    torch.manual_seed(0)
    body = [step(width) for step in steps]
    model = nn.Sequential(nn.Conv2d(3, width, 3), activation(), *body, nn.Conv2d(width, 5, 1))
    graph = to_graph(load_source(model, SourceOptions.of(input_shape=(3, 8, 8))))
    optimize(graph)
    x, before = torch.randn(1, 3, 8, 8), len(graph)
    bends = [result(node) for node in graph if node.op_type in UNARY]
    for bend in bends:
        axis = list(bend.shape).index(width) if width in list(bend.shape) else 0
        if axis and bend.uses() and (space := branches.SEPARABLE.around(bend, axis)):
            order = np.random.default_rng(0).permutation(width)
            branches.branch(graph, space, np.split(order, [7, 16]))
    assert len(graph) > before
    found = Interpreter(graph).run([x.numpy()])[graph.outputs[0]]
    torch.testing.assert_close(found, model(x), rtol=1e-4, atol=1e-5)


@torch.no_grad()
def uneven():
    """A few channels dwarf the others across a SiLU, on a map that is large enough to matter."""
    torch.manual_seed(0)
    first, last = nn.Conv2d(3, 64, 3), nn.Conv2d(64, 4, 1)
    first.weight[::4] *= 200
    last.weight[:, ::4] /= 200
    return nn.Sequential(
        nn.Upsample(scale_factor=4), first, nn.SiLU(), nn.Conv2d(64, 64, 3, groups=64), last
    )


def test_loud_channels_get_a_branch_of_their_own(tmp_path, monkeypatch):
    data = save(make_photos(48, 0), tmp_path / "photos")
    for file in int8_files(uneven(), data, tmp_path):
        assert float_products(file.path) == []
        assert decibels(uneven(), file.path) > 30
    monkeypatch.setattr(splitting, "FLOAT_COST", 0)
    with pytest.raises(edgekit.CheckError, match="--max-drop"):
        int8_files(uneven(), data, tmp_path)
