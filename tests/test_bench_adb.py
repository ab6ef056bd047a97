import functools
import http.server
import os
import signal
import threading
from contextlib import closing

import pytest

from edgekit.device_bench import benchmark_model
from edgekit.errors import InputError
from tests.rigs.common import AWKWARD_NAME, QUICK, processes_with
from tests.rigs.phone import Desk
from tests.tiny_files import onnx_classifier, tflite_classifier


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "exports").mkdir()
    tflite_classifier(tmp_path / f"exports/{AWKWARD_NAME}.tflite")
    with closing(Desk(tmp_path / "desk")) as desk:
        yield desk


def bench(desk, *arguments, device="adb"):
    return desk.start("bench", "--device", device, *QUICK, *arguments)


@pytest.mark.parametrize("program", ["classic", "litert"])
def test_a_phone_reports_what_benchmark_model_measured(desk, tmp_path, program):
    onnx_classifier(tmp_path / "exports/tiny.onnx")
    phone = desk.connect(thermal_status=2)
    phone.behave(program)
    abandoned = phone.data / "local/tmp/edgekit-0123456789ab"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    report, _ = bench(desk, "--profile").finish()

    [device], [result] = report["devices"], report["results"]
    microseconds = [int(line) for line in (phone.data / "medians").read_text().split()]
    assert result["latency"]["trial_medians_ms"] == [value / 1000 for value in microseconds[:3]]
    assert result["latency"]["p99_ms"] is None
    assert 0 < result["model_memory_bytes"] < result["process_memory_bytes"]
    assert result["outputs_match"] is (True if program == "classic" else None)
    assert [row["operator"] for row in result["operators"]] == ["Convolution (NHWC, F32) IGEMM"]
    assert result["throttled"] == ["moderate thermal status"]
    assert (device["machine"]["cpu"], device["peak_celsius"]) == ("Rig 1", 31.5)
    assert "Skipped the .onnx files" in device["notes"][0]
    phone.assert_left_clean()


def test_no_phone_a_locked_phone_and_several_phones_are_told_apart(desk):
    assert "No phone is connected" in bench(desk).finish(status=2)[1]
    locked = desk.connect_locked()
    assert "has not authorised this computer" in bench(desk).finish(status=2)[1]
    phone = desk.connect()
    assert "Several phones" in bench(desk).finish(status=2)[1]
    found, _ = desk.start("devices").finish()
    assert {status["name"]: status["ready"] for status in found} == {
        "cpu": True,
        f"adb:{locked}": False,
        f"adb:{phone.serial}": True,
    }
    report, errors = bench(desk, "--device", "adb:absent", device=f"adb:{phone.serial}").finish(2)
    assert "No phone has the serial absent" in errors
    assert report["results"][0]["latency"]


def test_the_program_goes_by_the_abi_unless_one_is_given(desk):
    phone = desk.connect(abi="armeabi-v7a")
    assert "android_arm_benchmark_model" in bench(desk).finish(status=2)[1]
    phone.behave("wrong")
    _, errors = bench(desk, "--benchmark-model", desk.program).finish(status=1)
    assert "outputs differ" in errors


def test_an_unwritable_cache_costs_only_the_phone(desk):
    desk.connect()
    desk.environment["XDG_CACHE_HOME"] = str(desk.program)
    mirror = desk.folder / "mirror"
    mirror.mkdir()
    (mirror / desk.program.name).write_bytes(b"\x7fELF")
    desk.environment[benchmark_model.MIRROR_VARIABLE] = mirror.as_uri()
    report, errors = bench(desk, "--device", "cpu").finish(status=2)
    assert "Cannot write" in errors
    assert [r["device"] for r in report["results"] if r["latency"]] == ["cpu"]


@pytest.mark.parametrize("accident", ["unplugged", "switched off"])
def test_a_pulled_cable_is_not_taken_for_success(desk, accident):
    phone = desk.connect()
    phone.behave("hang")
    run = bench(desk, "--timeout", "100")
    phone.wait_for_benchmark()
    if accident == "unplugged":
        desk.adb("disconnect", phone.serial)
        phone.assert_left_clean()
    else:
        phone.process.kill()
    assert "Check the cable" in run.finish(status=2)[1]


def test_ctrl_c_leaves_nothing_on_the_phone(desk):
    phone = desk.connect()
    phone.behave("hang")
    run = bench(desk)
    phone.wait_for_benchmark()
    run.process.send_signal(signal.SIGINT)
    run.finish(status=130)
    phone.assert_left_clean()


def test_a_frozen_phone_is_given_up(desk):
    phone = desk.connect()
    for process in processes_with(f"PHONE={phone.data}"):
        os.kill(process, signal.SIGSTOP)
    [status], _ = desk.start("devices", "adb", "--timeout", "1").finish(status=1)
    assert "has not answered for 1 s" in status["problems"][0]


@pytest.mark.parametrize(
    ("behaviour", "message"), [("hang", "was stopped after"), ("crash", "crashed (signal 11)")]
)
def test_a_hung_or_crashed_run_is_named(desk, behaviour, message):
    phone = desk.connect()
    phone.behave(behaviour)
    assert message in bench(desk, "--timeout", "2" if behaviour == "hang" else "60").finish(2)[1]
    phone.assert_left_clean()


def test_a_full_phone_costs_only_the_file_that_does_not_fit(desk, tmp_path):
    desk.connect(space="64k")
    tflite_classifier(tmp_path / "exports/0-large.tflite", width=1024)
    report, errors = bench(desk).finish(status=2)
    assert "No space left on device" in errors
    assert [result["latency"] is None for result in report["results"]] == [True, False]
    assert desk.adb("shell", "ls /data/local/tmp") == ""


def test_the_program_is_downloaded_once_and_a_web_page_is_refused(tmp_path, monkeypatch):
    (tmp_path / "android_aarch64_benchmark_model").write_bytes(b"\x7fELF and so on")
    (tmp_path / "android_arm_benchmark_model").write_text("<html>Log in to the network</html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setattr(benchmark_model, "user_cache_path", lambda name: tmp_path / name)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(
            benchmark_model.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}"
        )
        first = benchmark_model.download("arm64-v8a", 30)
        (tmp_path / first.name).unlink()
        assert benchmark_model.download("arm64-v8a", 30).read_bytes() == b"\x7fELF and so on"
        with pytest.raises(InputError, match="not a program"):
            benchmark_model.download("armeabi-v7a", 30)
        server.shutdown()
    assert list((tmp_path / "edgekit").iterdir()) == [first]


@pytest.mark.parametrize(
    ("line", "median_ms", "is_mean"),
    [
        (
            "INFO: count=9 first=7 curr=6 min=5 max=9 avg=6.5 std=1 p5=5 median=6 p95=9",
            0.006,
            False,
        ),
        ("INFO: count=5 curr=1500(all same) p5=1500 median=1500 p95=1500", 1.5, False),
        ("count=9 first=7 curr=6 min=5 max=2000000 avg=1.25e+06 std=1", 1250, True),
    ],
)
def test_every_form_of_the_timing_line_is_read(line, median_ms, is_mean):
    log = f"count=1 curr=99999\n\n{line}\n\nTimings (microseconds): count=1 curr=3\n"
    trial = benchmark_model.read_trial(log, None)
    assert (trial.windows[0].median_ms, bool(trial.notes)) == (median_ms, is_mean)
