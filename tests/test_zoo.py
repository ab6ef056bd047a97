"""A few of the public architectures that benchmarks/zoo.py sweeps."""

import numpy as np
import pytest
import torch

import edgekit
from benchmarks.subjects import seeded
from edgekit.runtimes.session import open_session
from tests.comparing import torch_outputs

SOURCES = ["timm:mixnet_s", "timm:edgenext_xx_small", "timm:mobilevit_xxs"]
SOURCES += ["torchvision:shufflenet_v2_x0_5", "torchvision:lraspp_mobilenet_v3_large"]


@pytest.mark.parametrize("source", SOURCES)
def test_public_architecture_matches_pytorch_in_one_partition(source, tmp_path):
    model, _ = seeded(source)
    x = torch.randn(1, 3, 128, 128)
    (expected,) = torch_outputs(model, x)
    files = edgekit.export(model, input_shape=x.shape, out=tmp_path).files
    for file in files:
        (found,) = open_session(file.path).run([x.numpy()])
        assert np.abs(found - expected).max() <= 1e-3 * np.abs(expected).max()
    assert open_session(files[0].path).delegation() == (1, [])
