"""Exported files in the programs that apps use."""

import numpy as np
import pytest

import edgekit
from edgekit.data.images import find_images, read_image
from edgekit.data.preprocessing import fit_image
from edgekit.runtimes.session import open_session
from tests.consumers import json_from
from tests.made_up_photos import write_classes

MEDIAPIPE = """
import json, sys
import mediapipe as mp

model, *photos = sys.argv[1:]
with mp.tasks.vision.ImageClassifier.create_from_model_path(model) as classifier:
    results = [classifier.classify(mp.Image.create_from_file(photo)) for photo in photos]
print(json.dumps([
    {c.category_name: c.score for c in result.classifications[0].categories} for result in results
]))
"""
TFLITE_RUNTIME = """
import json, sys
import numpy as np
from tflite_runtime.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1])
(name,) = next(iter(interpreter.get_signature_list().values()))["inputs"]
run = interpreter.get_signature_runner()
outputs = [run(**{name: image[None]}) for image in np.load(sys.argv[2])]
print(json.dumps([next(iter(output.values()))[0].tolist() for output in outputs]))
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return find_images(write_classes(tmp_path_factory.mktemp("photos"), 2, size=(640, 360)))


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    edgekit.export("veloxnet", int8=True, format="tflite", out=folder)
    return folder


def largest_difference(predictions, answers):
    pairs = zip(predictions, answers, strict=True)
    return max(abs(f.score - scores[f.label]) for ours, scores in pairs for f in ours.findings)


# MediaPipe samples the photo half an input pixel further up and left than OpenCV's resize does.
@pytest.mark.parametrize(("name", "tolerance"), [("veloxnet", 0.005), ("veloxnet-int8", 0.02)])
def test_mediapipe_gives_predicts_answers_on_wide_photos(name, tolerance, exports, photos):
    model = exports / f"{name}.tflite"
    theirs = json_from("mediapipe", MEDIAPIPE, model, *photos)
    assert largest_difference(edgekit.predict(model, photos), theirs) < tolerance
    assert (
        largest_difference(edgekit.predict(model, photos, resize="letterbox"), theirs) > tolerance
    )


# That runtime runs INT8 in kernels of its own, which round differently from XNNPACK's.
@pytest.mark.parametrize(("name", "tolerance"), [("veloxnet", 1e-4), ("veloxnet-int8", 0.05)])
def test_tflite_runtime_2_14_gives_the_same_answers(name, tolerance, exports, photos, tmp_path):
    model = exports / f"{name}.tflite"
    session = open_session(model)
    images = np.stack([fit_image(read_image(path), session.info.preprocessing) for path in photos])
    np.save(tmp_path / "images.npy", images)
    theirs = json_from("tflite-runtime", TFLITE_RUNTIME, model, tmp_path / "images.npy")
    ours = [session.run([image[None]])[0][0] for image in images]
    np.testing.assert_allclose(theirs, ours, atol=tolerance)
