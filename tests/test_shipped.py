"""The built-in models, with the weights and INT8 plans that ship."""

import numpy as np
import pytest

import edgekit
from edgekit.graph.grids import is_int8
from edgekit.graph.nodes import result, shape
from edgekit.networks.loading import load_source
from edgekit.networks.registry import BUILT_IN
from edgekit.pipeline.export_job import ExportJob
from edgekit.pipeline.int8_search import TARGETS
from edgekit.pipeline.shipped_plans import load_plan
from edgekit.quantize.precision import PRODUCTS, assign
from edgekit.quantize.preparation import prepare
from edgekit.runtimes.session import open_session
from tests.comparing import float_products


@pytest.fixture(scope="module")
def veloxnet(tmp_path_factory):
    files = edgekit.export("veloxnet", int8=True, out=tmp_path_factory.mktemp("exports")).files
    return {file.path.name: file.path for file in files}


def outline(nodes):
    # A ReLU that saturation performs is missing from a plan, and PyTorch versions vary in views.
    kinds = PRODUCTS | {"Add", "Mul", "Concat", "Normalize", "MaxPool", "Resize"}
    return sorted((node.op_type, shape(result(node))) for node in nodes if node.op_type in kinds)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_shipped_plans_are_not_stale(name, tmp_path):
    """If this fails, run scripts/make_plans.py."""
    job = ExportJob(load_source(name), name, {}, None, tmp_path)
    prepare(job.graph, integer_only=False)
    for kind, target in TARGETS.items():
        plan = load_plan(BUILT_IN[name].calibration, kind, job.graph, job.info, max_drop=1.0)
        assert outline(plan.graph) == outline(job.graph)
        workers = assign(job.graph, target).workers
        products = [node for node in plan.graph if is_int8(node) and node.op_type in PRODUCTS]
        assert set(outline(products)) <= set(outline(workers))
        assert job.stage_int8(kind, plan).error < 0.25


def test_a_plan_does_not_pass_for_other_options(tmp_path):
    with pytest.raises(edgekit.InputError, match="--data DIR"):
        edgekit.export("veloxnet", int8=True, task="raw", format="tflite", out=tmp_path)


def test_veloxnet_int8_is_small_whole_and_carries_its_terms(veloxnet):
    path = veloxnet["veloxnet-int8.tflite"]
    assert path.stat().st_size < 650_000
    assert open_session(path).delegation() == (1, [])
    assert float_products(path) == []
    assert all("Non-commercial" in open_session(file).info.terms for file in veloxnet.values())


def test_veloxnet_meets_its_model_card(veloxnet, shared):
    scores = {
        name: edgekit.eval(path, shared / "data/aider-sample/test").scores["weighted_f1"]
        for name, path in veloxnet.items()
        if name != "veloxnet.onnx"
    }
    assert scores["veloxnet.tflite"] >= 95
    assert np.ptp(list(scores.values())) <= 1
