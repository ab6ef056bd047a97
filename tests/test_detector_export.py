"""Exported detectors, in both runtimes and in the programs that apps use."""

from collections import defaultdict
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import batched_nms

import edgekit
from edgekit import CheckError, InputError
from edgekit.data.detections import Detections, Limits, detect
from edgekit.data.images import find_images, read_image
from edgekit.data.preprocessing import fit_image
from edgekit.exporters import tflite
from edgekit.graph.detector import attach_anchors
from edgekit.info import ModelInfo
from edgekit.networks.fmcsnet import make_anchors
from edgekit.networks.loading import load_source
from edgekit.networks.source import SourceOptions
from edgekit.pipeline.box_checks import same_boxes
from edgekit.pipeline.conversion import WRITERS, to_graph
from edgekit.runtimes.session import open_session
from edgekit.training.detection_loss import decode
from tests.consumers import json_from
from tests.made_up_scenes import HEIGHT, WIDTH, write_photos

MEDIAPIPE = """
import json, sys
import mediapipe as mp

model, *photos = sys.argv[1:]
with mp.tasks.vision.ObjectDetector.create_from_model_path(model) as detector:
    results = [detector.detect(mp.Image.create_from_file(photo)) for photo in photos]
print(json.dumps([
    [(c.category_name, c.score, vars(d.bounding_box))
     for d in result.detections for c in d.categories]
    for result in results
]))
"""
TFLITE_RUNTIME = """
import json, sys
import numpy as np
from tflite_runtime.interpreter import Interpreter

outputs = Interpreter(sys.argv[1]).get_signature_runner()(image=np.load(sys.argv[2]))
print(json.dumps({name: value.tolist() for name, value in outputs.items()}))
"""
LIMITS = Limits(0.1, 0.4, 7)
FILES = ["fmcsnet.tflite", "fmcsnet-int8.tflite"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_photos(folder, 3, seed=9)
    return find_images(folder)


@pytest.fixture(scope="module")
def exports(detector, scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("exports")
    edgekit.export(detector.checkpoint, int8=True, data=scenes, out=out, **asdict(LIMITS))
    return out


def fitted(photo, session):
    return fit_image(read_image(photo), session.info.preprocessing)[None]


@pytest.mark.parametrize("kind", WRITERS)
def test_final_boxes_are_pytorchs_after_torchvisions_suppression(kind, exports, detector, photos):
    session, model = (
        open_session(exports / f"fmcsnet.{kind}"),
        load_source(detector.checkpoint).model,
    )
    assert [(o.name, o.shape) for o in session.outputs] == [
        ("boxes", (1, 7, 4)),
        ("classes", (1, 7)),
        ("scores", (1, 7)),
        ("count", (1,)),
    ]
    for photo in photos:
        image = fitted(photo, session)
        with torch.no_grad():
            (encodings,), (maps,) = model(torch.tensor(image).permute(0, 3, 1, 2) / 255)
        rows, classes = torch.where(maps >= LIMITS.min_score)
        candidates = decode(encodings, model.anchors)[rows], maps[rows, classes], classes
        kept = batched_nms(*candidates, LIMITS.max_overlap)[: LIMITS.max_boxes]
        boxes, classes, scores, count = (output[0] for output in session.run([image]))
        assert count == len(kept) >= 2
        for ours, theirs in zip((boxes, scores, classes), candidates, strict=True):
            np.testing.assert_allclose(ours[: len(kept)], theirs[kept], atol=1e-4)
            assert not ours[len(kept) :].any()


@pytest.mark.parametrize("kind", WRITERS)
def test_int8_keeps_the_checkpoints_precision(kind, exports, detector, scenes):
    exact, rounded = (
        edgekit.eval(model, scenes).scores["ap50"]
        for model in (detector.checkpoint, exports / f"fmcsnet-int8.{kind}")
    )
    assert rounded == pytest.approx(exact, abs=1)


def test_int8_is_one_partition_in_which_boxes_and_scores_have_their_own_scales(exports):
    path = exports / "fmcsnet-int8.tflite"
    assert open_session(path).delegation() == (1, ["TFLite_Detection_PostProcess"])
    heads = defaultdict(set)
    for tensor in Interpreter(str(path)).get_tensor_details():
        if tensor["name"].startswith("head.") and tensor["dtype"] == np.int8:
            heads[tensor["name"].split(":")[0]].add(tensor["quantization"])
    assert heads["head.boxes"] and heads["head.classes"]
    assert heads["head.boxes"].isdisjoint(heads["head.classes"])


class Maps(torch.nn.Module):
    def forward(self, x):
        return x[..., :4], x[..., 4:]


@pytest.fixture(scope="module")
def maps_graph():
    """A detector whose input is its own raw maps."""
    graph = to_graph(load_source(Maps(), SourceOptions(input_shapes=((84, 7),))))
    attach_anchors(graph, make_anchors(64, 64).numpy())
    return graph


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.sampled_from([0, 1 / 16, 0.5, 0.99]),
    st.floats(0.1, 1),
    st.sampled_from([1, 10, 1000]),
)
def test_ties_empty_results_and_any_limits(kind, maps_graph, tmp_path, seed, score, overlap, count):
    rng, limits = np.random.default_rng(seed), Limits(score, overlap, count)
    # INT8 scores tie, with each other and with the limit.
    maps = np.hstack([rng.normal(0, 0.5, (84, 4)), rng.integers(1, 15, (84, 3)) / 16]).astype("f")
    info = ModelInfo("maps", "detect", labels=tuple("abc"), details={"limits": asdict(limits)})
    (file := tmp_path / f"maps.{kind}").write_bytes(WRITERS[kind](maps_graph, info))
    found = Detections.from_outputs(open_session(file).run([maps[None]]))
    expected = detect(maps[:, :4], maps[:, 4:], make_anchors(64, 64).numpy(), limits)
    assert same_boxes(found, expected, limits)
    if len(found) > 10:
        assert not same_boxes(replace(found, boxes=found.boxes + 0.01), expected, limits)


def test_a_wrong_last_step_fails_the_export(detector, tmp_path, monkeypatch):
    append = tflite.append_suppression
    monkeypatch.setattr(tflite, "append_suppression", lambda p, a, s: append(p, a * 1.01, s))
    with pytest.raises(CheckError, match="final boxes"):
        edgekit.export(detector.checkpoint, out=tmp_path, format="tflite", min_score=0)
    assert not list(tmp_path.iterdir())


def test_the_task_raw_gives_the_maps_and_takes_no_limits(detector, tmp_path):
    with pytest.raises(InputError, match="--max-boxes limits a detector"):
        edgekit.export(detector.checkpoint, out=tmp_path, task="raw", max_boxes=5)
    with pytest.raises(InputError, match="--min-score must be"):
        edgekit.export(detector.checkpoint, out=tmp_path, min_score=50)
    outputs = edgekit.export(detector.checkpoint, out=tmp_path, task="raw", format="onnx").outputs
    shapes = {output.name: output.shape for output in outputs}
    assert shapes == {"box_encodings": (1, 189, 4), "class_scores": (1, 189, 2)}


def as_mediapipe_samples(photo, side, folder):
    """It lines up the first pixels' centres, where `predict` lines up the photo's corners."""
    steps = (np.float32(np.arange(side) * length / side) for length in (WIDTH, HEIGHT))
    positions = cv2.convertMaps(*np.meshgrid(*steps), cv2.CV_16SC2)
    border = {"borderMode": cv2.BORDER_REPLICATE}
    pixels = cv2.remap(read_image(photo), *positions, cv2.INTER_LINEAR, **border)
    Image.fromarray(pixels).save(path := folder / f"sampled-{photo.name}")
    return path


@pytest.mark.parametrize("name", FILES)
def test_mediapipe_gives_predicts_answers_on_wide_photos(name, exports, photos, tmp_path):
    answers = json_from("mediapipe", MEDIAPIPE, exports / name, *photos)
    side = open_session(exports / name).inputs[0].shape[1]
    for photo, theirs in zip(photos, answers, strict=True):
        sampled = as_mediapipe_samples(photo, side, tmp_path)
        own, same_pixels = edgekit.predict(exports / name, [photo, sampled], out=tmp_path / "out")
        assert len(own.findings) >= 2 and len(same_pixels.findings) >= 2
        assert {found.label for found in own.findings} <= {label for label, _, _ in theirs}
        for found in same_pixels.findings:
            alike = [(s, box) for label, s, box in theirs if label == found.label]
            boxes = [box for score, box in alike if abs(score - found.score) < 1e-3]
            corners = [(b["origin_x"], b["origin_y"], b["width"], b["height"]) for b in boxes]
            edges = [(x, y, x + width, y + height) for x, y, width, height in corners]
            expected = np.multiply(found.box, [WIDTH / side, HEIGHT / side] * 2)
            # MediaPipe rounds a box's corner and its size down.
            misses = np.abs(np.clip(edges, 0, [WIDTH, HEIGHT] * 2) - expected)
            assert misses.max(1).min() < 2.1


# That runtime runs INT8 in kernels of its own, which round differently from XNNPACK's.
@pytest.mark.parametrize(("name", "tolerance"), list(zip(FILES, [1e-4, 0.05], strict=True)))
def test_tflite_runtime_2_14_finds_the_same_objects(name, tolerance, exports, photos, tmp_path):
    session = open_session(exports / name)
    np.save(tmp_path / "image.npy", image := fitted(photos[0], session))
    theirs = json_from("tflite-runtime", TFLITE_RUNTIME, exports / name, tmp_path / "image.npy")
    boxes, _, scores, _ = session.run([image])
    np.testing.assert_allclose(theirs["scores"][0][:2], scores[0, :2], atol=tolerance)
    left_first = [
        sorted(np.array(b)[0, :2].tolist(), key=lambda e: e[1]) for b in (theirs["boxes"], boxes)
    ]
    np.testing.assert_allclose(*left_first, atol=tolerance)
