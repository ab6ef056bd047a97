"""Run an exported classifier or detector on a camera or a video file, and print what it sees.

    python camera.py veloxnet-int8.tflite             # the first USB camera
    python camera.py veloxnet-int8.tflite picamera    # a Raspberry Pi camera module
    python camera.py fmcsnet-int8.tflite street.mp4

Needs OpenCV, numpy, and ai-edge-litert or tflite-runtime. Neither edgekit nor torch.
"""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path

import cv2
import numpy as np

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:
    from tflite_runtime.interpreter import Interpreter

LETTERBOX_GREY = (114, 114, 114)


def read_info(model: bytes) -> dict:
    """The labels, task and resize rule, which edgekit stores in the file as JSON."""
    start = model.find(b'{"format_version"')
    info = json.JSONDecoder().raw_decode(model[start:].decode("latin-1"))[0] if start >= 0 else {}
    if info.get("task") not in ("classify", "detect") or not info["preprocessing"]:
        sys.exit("This needs a classifier or a detector from `edgekit export`, as .tflite.")
    return info


def frames(source: str):
    """Yield BGR frames until the video ends."""
    if source == "picamera":
        from picamera2 import Picamera2

        with Picamera2() as camera:
            # Picamera2's RGB888 is BGR in memory, as OpenCV's frames are.
            camera.configure(camera.create_video_configuration({"format": "RGB888"}))
            camera.start()
            while True:
                yield camera.capture_array()
    capture = cv2.VideoCapture(int(source) if source.isdigit() else source)
    if not capture.isOpened():
        sys.exit(f"Cannot open {source}. Give a camera's number, picamera, or a video file.")
    while (frame := capture.read()[1]) is not None:
        yield frame


def fit(frame: np.ndarray, rule: dict) -> tuple:
    """The model's input, and the (top, left) and (height, width) that the frame has in it."""
    size = target = np.array([rule["height"], rule["width"]])
    if rule["resize"] != "stretch":
        ratios = target / frame.shape[:2]
        scale = ratios.max() / rule["crop_fraction"] if rule["resize"] == "crop" else ratios.min()
        size = np.round(scale * np.array(frame.shape[:2])).astype(int)
    filtering = cv2.INTER_LINEAR if rule["interpolation"] == "linear" else cv2.INTER_AREA
    image = cv2.resize(frame, size[::-1].tolist(), interpolation=filtering)
    corner = np.round((target - size) / 2).astype(int)
    # Pads for a letterbox and cuts for a crop.
    shift = np.float32([[1, 0, corner[1]], [0, 1, corner[0]]])
    image = cv2.warpAffine(image, shift, target[::-1].tolist(), borderValue=LETTERBOX_GREY)
    colours = cv2.COLOR_BGR2RGB if rule["channels"] == 3 else cv2.COLOR_BGR2GRAY
    return cv2.cvtColor(image, colours).reshape(1, *target, -1), corner, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("source", nargs="?", default="0")
    # XNNPACK's threads spin while they wait, so sharing a core with the camera stalls them all.
    parser.add_argument(
        "--threads", type=int, default=np.clip((os.cpu_count() or 1) - 1, 1, 4).item()
    )
    parser.add_argument("--min-score", type=float, default=0.3, help="for a detector's boxes")
    options = parser.parse_args()
    if not options.model.is_file():
        sys.exit(f"There is no model at {options.model}.")

    model = options.model.read_bytes()
    info = read_info(model)
    rule, labels = info["preprocessing"], info["labels"]
    interpreter = Interpreter(model_content=model, num_threads=options.threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    for number, frame in enumerate(frames(options.source)):
        start = time.perf_counter()
        image, corner, size = fit(frame, rule)
        interpreter.set_tensor(source, image)
        interpreter.invoke()
        outputs = [interpreter.get_tensor(index)[0] for index in results]
        if info["task"] == "classify":
            best = outputs[0].argmax()
            seen = [f"{labels[best] if labels else best} {outputs[0][best]:.2f}"]
        else:
            boxes, classes, scores, count = outputs
            in_input = boxes.reshape(-1, 2, 2) * image.shape[1:3]
            # Two corners a box, as (x, y) in the frame's pixels.
            pixels = (((in_input - corner) / size).clip(0, 1) * frame.shape[:2])[..., ::-1]
            corners = pixels.astype(int).reshape(-1, 4).tolist()
            seen = [
                f"{labels[int(classes[i])]} {scores[i]:.2f} {corners[i]}"
                for i in range(int(count))
                if scores[i] >= options.min_score
            ]
        elapsed = (time.perf_counter() - start) * 1000
        print(f"{number}\t{elapsed:.1f} ms\t{'; '.join(seen)}", flush=True)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
