import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgekit.data.preprocessing import fit_image
from edgekit.data.video import read_video
from edgekit.runtimes.session import open_session
from tests.tiny_files import classifier_info, tflite_classifier, tflite_detector

CAMERA = Path(__file__).parents[1] / "examples/camera.py"
STANDALONE = (
    "import runpy, sys; sys.modules.update(torch=None, edgekit=None); del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture
def video(tmp_path):
    path, random = tmp_path / "clip.avi", np.random.default_rng(0)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (160, 90))
    for _ in range(4):
        writer.write(cv2.resize(random.integers(0, 256, (2, 3, 3), np.uint8), (160, 90)))
    writer.release()
    return path


def camera(*arguments):
    command = [sys.executable, "-c", STANDALONE, CAMERA, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line.split("\t")[2] for line in done.stdout.splitlines()]


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_the_camera_loop_classifies_as_edgekit_does(tmp_path, video, resize):
    info = classifier_info(32)
    rule = replace(info.preprocessing, resize=resize)
    model = tflite_classifier(tmp_path / "tiny.tflite", info=replace(info, preprocessing=rule))
    session = open_session(model)
    for line, frame in zip(camera(model, video), read_video(video).frames, strict=True):
        [[scores]] = session.run([fit_image(frame, rule)[None]])
        label, score = line.split()
        assert label == info.labels[scores.argmax()]
        assert float(score) == pytest.approx(scores.max(), abs=0.007)


def test_the_camera_loop_maps_boxes_back_onto_the_frame(tmp_path, video):
    model = tflite_detector(tmp_path / "tiny.tflite", scores=[0.9, 0.2])
    assert camera(model, video) == ["c 0.90 [40, 45, 120, 90]"] * 4
