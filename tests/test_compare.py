import json
from copy import deepcopy
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from tests.tiny_files import onnx_classifier


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return edgekit.bench(onnx_classifier(tmp_path_factory.mktemp("c") / "tiny.onnx"), seconds=0.05)


def at(measured, median_ms, uncertainty=0.01):
    report = deepcopy(measured)
    result = report.results[0]
    result.latency = replace(result.latency, median_ms=median_ms, uncertainty=uncertainty)
    result.noisy = []
    return report


def save(path, report, encoding="utf-8"):
    path.write_text(json.dumps(asdict(report)), encoding=encoding)


@pytest.mark.parametrize(
    ("after_ms", "uncertainty", "outcome"),
    [(10.4, 0.01, "same"), (10.6, 0.01, "slower"), (11, 0.2, "same"), (8, 0.01, "faster")],
)
def test_a_change_counts_only_beyond_the_noise(measured, after_ms, uncertainty, outcome):
    [change] = edgekit.compare(at(measured, 10), at(measured, after_ms, uncertainty)).changes
    assert change.outcome == outcome


@given(st.floats(1e-3, 1e4), st.floats(0, 1))
def test_a_benchmark_never_differs_from_itself(measured, median_ms, uncertainty):
    result = edgekit.compare(*[at(measured, median_ms, uncertainty)] * 2, tolerance=0)
    assert (result.changes[0].outcome, result.notes) == ("same", [])


def test_a_slowdown_exits_1_and_another_machine_is_named(cli, measured, tmp_path):
    after = at(measured, 12)
    after.devices[0].machine = replace(after.devices[0].machine, cpu="Another CPU")
    after.devices[0].name = after.results[0].device = "ssh://board"
    save(tmp_path / "a.json", at(measured, 10))
    # What PowerShell's > writes.
    save(tmp_path / "b.json", after, "utf-16")
    done = cli("compare", "a.json", "b.json", status=1)
    assert "20.0% slower" in done.stderr
    assert "machines differ" in done.stdout and "Another CPU" in done.stdout
    assert "faster" in cli("compare", "b.json", "a.json").stdout


def test_a_device_that_failed_is_not_taken_for_no_change(measured):
    after = at(measured, 10)
    after.results, after.devices[0].error = [], "The connection was lost."
    with pytest.raises(edgekit.CheckError, match="no longer runs"):
        edgekit.compare(at(measured, 10), after).check()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole"),
        ("[1]", "not a whole"),
        ("[" * 100_000, "not a whole"),
        ('{"format_version": 1, "results": [{}]}', "not a whole"),
        ('{"format_version": 99}', "newer edgekit"),
    ],
    ids=range(5),
)
def test_what_is_not_a_result_is_refused(measured, tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.compare(measured, tmp_path / "bad.json")
