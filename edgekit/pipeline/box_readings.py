"""What a detector's outputs say about a photo or a video, in words and as files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from edgekit.data.detections import Detections
from edgekit.data.images import Pixels
from edgekit.data.preprocessing import fit_image
from edgekit.data.video import read_video, write_video
from edgekit.files import write_atomically
from edgekit.info import FORMAT_VERSION
from edgekit.pipeline.predictor import Predictor
from edgekit.pipeline.readings import (
    Finding,
    Question,
    Reading,
    class_colour,
    encoded,
    tag_font,
    write_tag,
)
from edgekit.progress import track

VIDEO_ENDINGS = (".mp4", ".json")


def _findings(question: Question) -> list[Finding]:
    predictor, (height, width, _) = question.predictor, question.photo.shape
    found = Detections.from_outputs(question.outputs).in_photo(height, width, predictor.rule)
    found = found[found.scores >= question.min_score]
    corners = found.boxes[:, [1, 0, 3, 2]].astype(float) * [width, height, width, height]
    return [
        Finding(predictor.info.labels[number], float(score), tuple(box.round(1).tolist()))
        for number, score, box in zip(found.classes, found.scores, corners, strict=True)
    ]


def _drawn(photo: Pixels, findings: Sequence[Finding], labels: Sequence[str]) -> Image.Image:
    picture = Image.fromarray(photo)
    pen, thickness = ImageDraw.Draw(picture), max(2, max(picture.size) // 320)
    # Tags lie over all lines, and the best box's over the other tags.
    marks = [(f, f.box, class_colour(labels.index(f.label))) for f in findings[::-1] if f.box]
    for _, box, colour in marks:
        pen.rectangle(box, outline=colour, width=thickness)
    font = tag_font(picture.size)
    for found, (left, top, *_), colour in marks:
        text = f"{found.label} {found.score:.0%}"
        corner = min(left, picture.width - font.getlength(text)), top - sum(font.getmetrics())
        write_tag(picture, (max(0, corner[0]), max(0, corner[1])), text, colour)
    return picture


def _document(photo: Pixels, **content: Any) -> bytes:
    header = {"format_version": FORMAT_VERSION, "width": photo.shape[1], "height": photo.shape[0]}
    return json.dumps(header | content, default=asdict, indent=1).encode()


def read_boxes(question: Question) -> Reading:
    photo, findings = question.photo, _findings(question)
    files = {
        ".jpg": lambda: encoded(_drawn(photo, findings, question.predictor.info.labels)),
        ".json": lambda: _document(photo, findings=findings),
    }
    return Reading(findings, files)


def annotate_video(
    predictor: Predictor, path: Path, files: Sequence[Path], min_score: float
) -> list[Finding]:
    """Write a file for each of VIDEO_ENDINGS. Returns each class's best score in the video."""
    video = read_video(path)
    frames: list[list[Finding]] = []

    def pictures() -> Iterator[Pixels]:
        for photo in track(video.frames, path.name, video.length):
            outputs = predictor.run(fit_image(photo, predictor.rule))
            frames.append(_findings(Question(predictor, photo, outputs, 1, min_score)))
            yield np.asarray(_drawn(photo, frames[-1], predictor.info.labels))

    write_video(files[0], pictures(), video)
    write_atomically(files[1], _document(video.first, frame_rate=video.rate, frames=frames))
    best: dict[str, Finding] = {}
    for found in sorted((found for frame in frames for found in frame), key=lambda f: -f.score):
        best.setdefault(found.label, Finding(found.label, found.score))
    return list(best.values())
