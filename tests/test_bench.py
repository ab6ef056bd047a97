import csv
import json
import os
import re
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.special import softmax

import edgekit
from edgekit.device_bench import agent
from edgekit.device_bench.agreement import output_difference
from edgekit.device_bench.budgets import parse_budgets
from edgekit.device_bench.device import Trial, Window
from edgekit.device_bench.estimates import noise, summarise
from edgekit.device_bench.sampling import without_folders
from edgekit.device_bench.throttling import throttling
from edgekit.runtimes.contents import read_contents
from edgekit.runtimes.session import open_session
from tests.emulation import program
from tests.rigs.common import QUICK
from tests.tiny_files import CLASSES, classifier_info, onnx_classifier, tflite_classifier

NAME = "=1+1 it's $(id) $x$ [é] &amp; *a*" + ('<b>"|' if os.name == "posix" else "")
PHOTOS_A_CLASS = 3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One bench with every option, whose results several tests look at."""
    folder = tmp_path_factory.mktemp("bench")
    (folder / "exports").mkdir()
    (folder / "exports/._stray.onnx").write_text("what macOS leaves")
    old = onnx_classifier(folder / "exports/old.onnx", 128, 256, classifier_info(128, "older"))
    os.utime(old, (0, 0))
    tflite_classifier(folder / f"exports/{NAME}.tflite", info=classifier_info(32))
    random = np.random.default_rng(0)
    for label in "abcd":
        (folder / "data" / label).mkdir(parents=True)
        for number in range(PHOTOS_A_CLASS):
            colour = tuple(random.integers(0, 256, 3).tolist())
            Image.new("RGB", (32, 32), colour).save(folder / f"data/{label}/{number}.png")
    options = "--threads 1,2 --sustain 0.1 --frame data/a/0.png --profile --data data --verbose"
    options += " --html r.html --markdown r.md --csv r.csv --json --max-size 1MB"
    command = [sys.executable, "-X", "importtime", "-m", "edgekit", "bench", *QUICK]
    done = subprocess.run([*command, *options.split()], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    (folder / "r.json").write_text(done.stdout)
    (folder / "stderr").write_text(done.stderr)
    return folder


@pytest.fixture(scope="module")
def report(folder):
    return json.loads((folder / "r.json").read_text())


def test_the_figures_follow_from_the_raw_samples(report, folder):
    assert report["format_version"] == 1
    assert [(r["file"], r["threads"]) for r in report["results"]] == [
        (name, threads) for name in (f"{NAME}.tflite", "old.onnx") for threads in (1, 2)
    ]
    for result in report["results"]:
        latency = result["latency"]
        figures = [latency[f"{name}_ms"] for name in ("median", "p90", "p99")]
        assert figures == pytest.approx(np.percentile(latency["samples_ms"], (50, 90, 99)))
        assert latency["fps"] == pytest.approx(1000 / latency["median_ms"])
        assert result["size_bytes"] == (folder / "exports" / result["file"]).stat().st_size
        assert result["timeline"] and result["frame"]["total_ms"] > result["frame"]["run_ms"]


def test_memory_is_the_models_own(report):
    small, _, large, _ = report["results"]
    feature_map = 128 * 128 * 256 * 4
    assert small["model_memory_bytes"] < feature_map < large["model_memory_bytes"]
    assert large["process_memory_bytes"] > large["model_memory_bytes"] + 10e6


def test_the_profile_finds_the_convolution_in_both_runtimes(report):
    for result in report["results"]:
        [convolution] = [row for row in result["operators"] if "Conv" in row["operator"]]
        assert convolution["count"] == 1
        assert sum(row["share"] for row in result["operators"]) == pytest.approx(1, abs=0.01)


def test_accuracy_is_what_the_runtime_scores(report, folder):
    session = open_session(folder / f"exports/{NAME}.tflite")
    hits = [
        "abcd"[session.run([np.asarray(Image.open(photo))[None]])[0].argmax()] == photo.parent.name
        for photo in folder.glob("data/*/*.png")
    ]
    assert report["results"][0]["accuracy"] == {
        "metric": "accuracy",
        "percent": pytest.approx(100 * np.mean(hits)),
        "images": CLASSES * PHOTOS_A_CLASS,
    }


def test_a_leftover_is_pointed_out_and_torch_stays_unloaded(folder):
    errors = (folder / "stderr").read_text()
    assert "old.onnx is left over" in errors and errors.count("is left over") == 1
    assert "numpy" in errors and "| torch" not in " ".join(errors.split())


def test_no_report_holds_an_absolute_path(folder):
    for report in folder.glob("r.*"):
        assert folder.name not in report.read_text(encoding="utf-8")
    message = "Load model from /home/ann/m/a.onnx failed; see https://x.org/y and exports/b"
    assert without_folders(message) == message.replace("/home/ann/m/", ".../")


def test_a_name_stays_text_in_the_csv_and_in_markdown(folder, report):
    with (folder / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        first, *_ = csv.DictReader(file)
    assert first["file"] == f"'{NAME}.tflite"
    median = report["results"][0]["latency"]["median_ms"]
    assert float(first["median_ms"]) == pytest.approx(median, rel=1e-5)

    tokens = MarkdownIt().enable("table").parse((folder / "r.md").read_text(encoding="utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert any(child.content.startswith(f"{NAME}.tflite") for child in inline)


def test_the_page_draws_its_charts_in_chromium_and_loads_nothing(folder):
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=offline)
        page, events = browser.new_page(), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto((folder / "r.html").as_uri())

        assert events == [page.url]
        assert page.locator("b, script").count() == 0
        assert page.locator("td").first.inner_text().startswith(f"{NAME}.tflite")
        charts = page.get_by_role("img").filter(has=page.locator("svg")).all()
        assert [chart.get_attribute("aria-label") for chart in charts] == [
            "Latency on cpu",
            "Accuracy against latency",
            "Memory",
            "File size",
            "Latency over time",
        ]
        for chart in charts:
            assert NAME in chart.text_content() and chart.bounding_box()["height"] > 80
        browser.close()


def test_budgets_name_their_statistic_and_unit(cli, tmp_path):
    onnx_classifier(tmp_path / "tiny.onnx")
    size, multiply_adds = (tmp_path / "tiny.onnx").stat().st_size, 32 * 32 * 8 * 27 + 32
    exact = f"--max-size {size}B --max-params 256 --max-flops {multiply_adds}MACs"
    roomy = "--max-latency p99:5s --max-memory 1GB --max-memory process:2GiB"
    assert "MISSED" not in cli("bench", "tiny.onnx", *QUICK, *f"{exact} {roomy}".split()).stdout

    tight = f"--max-size {size - 1}B --max-params 255 --max-flops {multiply_adds}"
    tight += " --max-latency 0.1us --max-memory 1kB"
    errors = cli("bench", "tiny.onnx", *QUICK, *tight.split(), status=1).stderr
    assert errors.count(" is over ") == 5
    assert "median latency" in errors and f"{2 * multiply_adds:,} FLOPs" in errors


@pytest.mark.parametrize(
    ("text", "limit"), [("1.5 MB", 1.5e6), ("2MiB", 2**21), ("650kb", 65e4), ("1,000B", 1000)]
)
def test_sizes_are_read_as_people_write_them(text, limit):
    assert parse_budgets([], [], text, None, None)[0].limit == limit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_latency": "10"}, "10ms"),
        ({"max_latency": "p42:1ms"}, "median, p90"),
        ({"max_size": "1,5MB"}, "--max-size"),
        ({"max_memory": "-1MB"}, "--max-memory"),
        ({"threads": 0}, "--threads"),
        ({"seconds": float("nan")}, "--seconds"),
        ({"sustain": "2 weeks"}, "--sustain"),
        ({"html": "tiny.onnx"}, "cannot be written"),
        ({"html": "tiny.onnx/r.html"}, "Cannot write"),
        ({"data": "."}, "names no classes"),
    ],
)
def test_bad_options_are_refused_before_measuring(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.bench(onnx_classifier(tmp_path / "tiny.onnx"), **options)


def test_with_nothing_exported_it_says_what_to_run(cli):
    assert "edgekit export veloxnet" in cli("bench", status=2).stderr


def test_open_sizes_are_asked_for_and_equal_names_told_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        onnx_classifier(tmp_path / name / "open.onnx", size="side")
    with pytest.raises(edgekit.InputError, match="--input-shape"):
        edgekit.bench(tmp_path / "a")
    report = edgekit.bench([tmp_path / "a", tmp_path / "b"], input_shape=(9, 9, 3), seconds=0.05)
    assert [r.file for r in report.results if r.latency] == ["a/open.onnx", "b/open.onnx"]


def trials(medians, load=0.0):
    return [Trial([Window(m, 1, [m], load=load)], "", None, None, None, None) for m in medians]


def test_noise_is_scatter_between_processes_or_load_but_not_one_outlier():
    assert noise(trials([10, 10.1, 9.9, 10, 30])) == []
    assert "uncertain" in noise(trials([8, 9, 10, 12, 14]))[0]
    assert "took 50% of the CPU" in noise(trials([10] * 5, load=0.5))[0]


def test_the_interval_covers_the_true_median_most_of_the_time():
    draws = np.random.default_rng(0).normal(10, 0.5, (400, 8))
    estimates = [summarise(trials(row)) for row in draws]
    covered = np.mean([abs(e.median_ms - 10) <= e.uncertainty * e.median_ms for e in estimates])
    assert 0.8 < covered < 0.99


def test_time_spent_off_the_cpu_counts_as_load():
    assert agent.sample(lambda: time.sleep(0.02), 0, 5)["load"] > 0.8


@given(st.integers(0, 15), st.integers(0, 15))
def test_a_pi_is_throttled_by_what_happens_during_the_run_not_before(earlier, during):
    calm = {"clock_capped": False, "throttle_events": 0}
    before, after = ({**calm, "pi_flags": bits << 16} for bits in (earlier, earlier | during))
    assert len(throttling(before, after)) == (during & ~earlier).bit_count()


def test_the_bench_image_needs_only_its_listed_packages(tmp_path):
    root = Path(__file__).parents[1]
    listed = (root / "docker/bench-requirements.txt").read_text().splitlines()
    wanted = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    absent = {re.match(r"[\w-]+", line)[0] for line in wanted} - set(listed)
    modules = [m for m, names in packages_distributions().items() if absent.intersection(names)]
    assert "torch" in modules
    blocked = f"import sys; sys.modules.update(dict.fromkeys({modules})); import edgekit.__main__"

    def run(line):
        command = [sys.executable, "-c", blocked, *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    onnx_classifier(tmp_path / "a.onnx")
    tflite_classifier(tmp_path / "a.tflite")
    (tmp_path / "a.json").write_text(run("bench . --seconds 0.05 --html a.html --json").stdout)
    for line in ("compare a.json a.json", "inspect a.tflite", "devices cpu"):
        assert run(line).returncode == 0
    assert "Install edgekit in full" in run("eval a.tflite --data .").stderr


@pytest.mark.parametrize(
    ("task", "quantized", "scores", "difference"),
    [
        ("raw", False, [0.8, 0.6, 0], 0),
        ("raw", False, [0.8, 0.7, 0], 0.1),
        ("raw", False, [0.8, np.nan, 0], 1),
        ("raw", False, [0.8, 0.6], 1),
        ("detect", False, [0.8, 0.3, 0], 0.3),
        ("detect", True, [0.75, 0.3, 0], 0.05),
        ("detect", True, [0, 0, 0], 0.7),
    ],
)
def test_outputs_are_compared_by_value(tmp_path, task, quantized, scores, difference):
    info = replace(classifier_info(32), task=task, details={"limits": {"min_score": 0.1}})
    contents = read_contents(onnx_classifier(tmp_path / "tiny.onnx", info=info))
    boxes_and_classes = [1, 1]
    here, there = (np.float32(boxes_and_classes + s).tobytes() for s in ([0.8, 0.6, 0], scores))
    host = Trial([], "", None, None, None, here, [("float32", 1), ("float32", 1), ("float32", 3)])
    found = output_difference(replace(contents, quantized=quantized), host, there)
    assert found == pytest.approx(difference, abs=1e-6)


def test_a_certain_classifier_does_not_hide_a_wrong_logit(tmp_path):
    contents = read_contents(onnx_classifier(tmp_path / "tiny.onnx", info=classifier_info(32)))
    here, there = (softmax(np.float32(x)).tobytes() for x in ([15, -5, -5, -5], [15, -5, -8, -2]))
    host = Trial([], "", None, None, None, here, [("float32", CLASSES)])
    assert output_difference(contents, host, there) == pytest.approx((18 / 300) ** 0.5, rel=1e-4)
