import os
import signal
import sys
import venv
from contextlib import closing

import onnx
import pytest
from PIL import Image

from edgekit.device_bench.addresses import parse_devices
from edgekit.errors import InputError
from tests.consumers import ENVIRONMENTS
from tests.emulation import aarch64_python, require
from tests.rigs.board import Board
from tests.rigs.common import AWKWARD_NAME, QUICK, script
from tests.tiny_files import (
    classifier_info,
    endless_onnx,
    onnx_classifier,
    tflite_classifier,
    tflite_detector,
)


@pytest.fixture
def board(tmp_path):
    with closing(Board(tmp_path / "board")) as board:
        yield board


@pytest.fixture
def model(tmp_path):
    return tflite_classifier(tmp_path / "tiny.tflite")


def bench(board, *arguments):
    return board.start("bench", "--device", board.address, *QUICK, *arguments)


def in_own_mounts(board, mounts):
    """The board's Python, with `mounts` made once and inherited by its workers."""
    require(os.geteuid() == 0, "root")
    setup = script(board.folder / "mounts", f'{mounts}\nexport MOUNTED=1\nexec "$@"')
    board.set_python([sys.executable], f'[ "$MOUNTED" ] || exec unshare -m {setup} "$0" "$@"')


def test_files_with_awkward_names_run_on_the_board_and_match_the_host(board, tmp_path):
    info = classifier_info(32)
    files = [
        tflite_classifier(tmp_path / f"{AWKWARD_NAME}.tflite", info=info),
        onnx_classifier(tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0),
    ]
    Image.new("RGB", (64, 48), "teal").save(tmp_path / f"{AWKWARD_NAME}.png")
    board.set_python([sys.executable], "echo Welcome to the board; printf no-newline")
    address = f"ssh://{board.user}@127.0.0.1:{board.port}"
    extras = ("--frame", f"{AWKWARD_NAME}.png", "--profile")
    report, _ = board.start("bench", *files, "--device", address, *QUICK, *extras).finish()

    assert [result["file"] for result in report["results"]] == [file.name for file in files]
    for result in report["results"]:
        assert result["outputs_match"] and result["output_difference"] < 1e-6
        assert result["latency"]["samples_ms"] and result["operators"]
        assert not result["emulated"]
    assert report["results"][0]["frame"]["decode_ms"] > 0
    assert not list(tmp_path.rglob("pwned")) and not os.path.exists(os.path.expanduser("~/pwned"))
    board.assert_left_clean()


def test_arm_runtimes_match_the_host_and_are_marked_as_emulated(board, model, tmp_path):
    board.set_python(aarch64_python())
    other = onnx_classifier(tmp_path / "tiny.onnx")
    report, errors = bench(board, model, other, "--max-latency", "10s").finish(status=1)

    assert report["devices"][0]["machine"]["architecture"] == "aarch64"
    assert [(r["emulated"], r["outputs_match"]) for r in report["results"]] == [(True, True)] * 2
    assert "could not be measured on an emulator" in errors
    board.assert_left_clean()


def test_the_old_tflite_runtime_serves_and_says_what_it_lacks(board, tmp_path):
    python = ENVIRONMENTS / "tflite-runtime/bin/python"
    require(python.exists(), "tflite-runtime, from .ci/install-consumers")
    (tmp_path / "exports").mkdir()
    tflite_classifier(tmp_path / "exports/tiny.tflite", info=classifier_info(32))
    onnx_classifier(tmp_path / "exports/tiny.onnx")
    Image.new("RGB", (64, 48), "teal").save(tmp_path / "photo.png")
    report, _ = bench(board, "--python", python, "--profile", "--frame", "photo.png").finish()

    [result] = report["results"]
    assert (result["runtime"], result["outputs_match"]) == ("tflite-runtime 2.14.0", True)
    assert "pip install opencv-python-headless" in result["notes"][0]
    assert "has no profiler" in result["notes"][1]
    assert "pip install onnxruntime" in report["devices"][0]["notes"][0]


def test_a_detector_that_finds_nothing_is_not_said_to_match(board, tmp_path):
    Image.new("RGB", (64, 48), "teal").save(tmp_path / "photo.png")
    files = [tflite_detector(tmp_path / f"{best}.tflite", [best, 0]) for best in (0.9, 0)]
    report, _ = bench(board, *files, "--frame", "photo.png").finish()
    assert [result["outputs_match"] for result in report["results"]] == [True, None]
    assert all(result["frame"]["postprocess_ms"] > 0 for result in report["results"])


def test_a_board_that_computes_something_else_fails(board, tmp_path):
    file = onnx_classifier(tmp_path / "tiny.onnx")
    wrong = onnx.load(file)
    wrong.graph.node[-1].op_type = "Sigmoid"
    onnx.save(wrong, board.folder / "wrong.onnx")
    swap = f'for sent in "$TMPDIR"/*/*/*.onnx; do cp {board.folder}/wrong.onnx "$sent"; done 2>&-'
    board.set_python([sys.executable], swap)
    report, errors = bench(board, file).finish(status=1)
    assert report["results"][0]["outputs_match"] is False
    assert "outputs differ" in errors


def test_heat_governor_and_throttling_are_recorded(board, model):
    script(board.bin / "vcgencmd", "echo throttled=0x50005")
    zone, policy = "/sys/class/thermal/thermal_zone0", "/sys/devices/system/cpu/cpufreq/policy0"
    in_own_mounts(
        board,
        "mount -t tmpfs none /sys/class && mount -t tmpfs none /sys/devices/system/cpu || exit\n"
        f"mkdir -p {zone} {policy}; echo 81500 > {zone}/temp\n"
        f"echo ondemand > {policy}/scaling_governor\n"
        f"(cd {policy}/../..; echo 0-{os.cpu_count() - 1} | tee possible present > online)",
    )
    report, _ = bench(board, model, "--sustain", "0.2").finish()
    [device], [result] = report["devices"], report["results"]
    assert (device["machine"]["governor"], device["peak_celsius"]) == ("ondemand", 81.5)
    assert result["throttled"] == ["under-voltage", "throttling"]
    assert [(step["celsius"], step["throttled"]) for step in result["timeline"]] == [(81.5, True)]


def test_a_missing_runtime_gives_the_command_and_python_names_another(board, model):
    venv.create(board.folder / "bare env", symlinks=True)
    _, errors = bench(board, model, "--python", board.folder / "bare env/bin/python").finish(2)
    assert "bare env/bin/python' -m pip install ai-edge-litert numpy" in errors

    board.set_python([board.folder / "bare env/bin/python"])
    [status], _ = board.start("devices", board.address).finish(status=1)
    assert not status["ready"] and "python3 -m venv" in status["problems"][0]
    [status], _ = board.start("devices", board.address, "--python", sys.executable).finish()
    assert status["runtimes"] == {"tflite": "ai-edge-litert", "onnx": "onnxruntime"}
    [status], _ = board.start("devices", board.address, "--python", "python2.1").finish(status=1)
    assert "has no python2.1" in status["problems"][0]


def test_an_unknown_host_key_is_refused_and_other_devices_keep_their_results(board, model):
    board.known_hosts.write_text("")
    report, errors = bench(board, model, "--device", "cpu").finish(status=2)
    assert "Host key verification failed" in errors
    assert [(r["device"], r["latency"] is None) for r in report["results"]] == [("cpu", False)]


def test_an_unreachable_board_misses_its_budget(board, model):
    board.refuse()
    _, errors = bench(board, model, "--max-latency", "1s").finish(status=1)
    assert "Connection refused" in errors and "could not be measured" in errors


@pytest.mark.parametrize(
    ("accident", "message"), [("cut", "connection was lost"), ("freeze", "not answered for 4 s")]
)
def test_a_lost_connection_ends_both_sides(board, model, accident, message):
    run = bench(board, model, "--sustain", "1h", "--timeout", "4")
    board.wait_for_worker()
    getattr(board, accident)()
    assert message in run.finish(status=2)[1]
    board.assert_left_clean()


def test_ctrl_c_leaves_nothing_on_the_board(board, model):
    run = bench(board, model, "--sustain", "1h")
    board.wait_for_worker()
    run.process.send_signal(signal.SIGINT)
    run.finish(status=130)
    board.assert_left_clean()


def test_a_full_disk_costs_only_the_file_that_does_not_fit(board, model, tmp_path):
    in_own_mounts(board, 'mount -t tmpfs -o size=64k none "$TMPDIR" || exit')
    large = tflite_classifier(tmp_path / "large.tflite", width=1024)
    report, errors = bench(board, large, model).finish(status=2)
    assert "large.tflite" in errors and "No space left on device" in errors
    assert [result["latency"] is None for result in report["results"]] == [True, False]
    board.assert_left_clean()


def test_a_crashed_runtime_costs_only_its_file(board, model, tmp_path):
    (board.folder / "broken/onnxruntime").mkdir(parents=True)
    crash = "import ctypes; ctypes.string_at(0)"
    (board.folder / "broken/onnxruntime/__init__.py").write_text(crash)
    board.set_python([sys.executable], f"ulimit -c 0; export PYTHONPATH={board.folder}/broken")
    report, errors = bench(board, onnx_classifier(tmp_path / "bad.onnx"), model).finish(status=2)
    assert "The runtime crashed (Segmentation fault)" in errors
    assert [result["latency"] is None for result in report["results"]] == [True, False]
    board.assert_left_clean()


def test_a_model_that_never_finishes_is_stopped(board, tmp_path):
    _, errors = bench(board, endless_onnx(tmp_path / "endless.onnx"), "--timeout", "2").finish(2)
    assert "stopped after 2 s" in errors
    board.assert_left_clean()


@pytest.mark.parametrize(
    "address",
    [
        "ssh://",
        "ssh://-oBatchMode=no",
        "ssh://pi@host:port",
        "ssh://pi:secret@host",
        "pi@host",
        "gpu",
    ],
)
def test_a_malformed_address_is_refused_before_anything_runs(address):
    with pytest.raises(InputError) as caught:
        parse_devices([address], "python3", None, 1)
    assert "secret" not in str(caught.value)
