import re

import pytest

import edgekit
from benchmarks import studies
from benchmarks.studies_subjects import COMPARISON, Subject
from tests.made_up_photos import write_classes


@pytest.mark.parametrize("name", ["veloxnet", "shufflenet", "mobilenetv1", "mobilenetv2"])
def test_a_baseline_has_the_papers_parameter_count(name):
    pytest.importorskip("timm")
    subject = next(subject for subject in COMPARISON if subject.name == name)
    counted = studies.count(studies.build(subject), 3, subject.size)
    assert counted["Parameters"] == subject.published["Parameters"]


def test_pgconv_costs_what_its_formula_says():
    weights = 9 * 20 * 20 + 9 * 100 * 5
    costs = studies.pgconv_costs()["PGConv, g = 5 (the paper's rule)"]
    assert costs == {"Parameters": weights, "Multiply-adds (M)": weights * 416**2 / 1e6}


def test_the_command_resumes_without_training_again(tmp_path, monkeypatch):
    photos = write_classes(tmp_path / "photos", 7)
    arguments = ["--work", tmp_path, "--only", "width-96", "--data", photos]
    options = studies.parse([*map(str, arguments), "--epochs", "1", "--size", "32"])
    report = studies.study(options)
    score = edgekit.eval(next(tmp_path.glob("train-width-96-*")), photos).scores["weighted_f1"]
    assert f"| {score:.2f} (75.61) |" in report
    monkeypatch.setattr(edgekit, "train", None, raising=False)
    monkeypatch.setattr(edgekit, "eval", None, raising=False)
    assert studies.study(options) == report


def test_a_model_is_timed_in_float_and_int8(tmp_path, monkeypatch):
    tiny = Subject("tiny", "veloxnet", {"width": 16, "depth": 3}, size=32)
    monkeypatch.setattr(studies, "COMPARISON", [tiny])
    options = studies.parse(["--work", str(tmp_path), "--only", "tiny", "--seconds", "0.1"])
    assert re.search(r"\| tiny .* \| [1-9]\d* \| [1-9]\d* \|", studies.study(options))
