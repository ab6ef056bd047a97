"""Reading and writing video a frame at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from edgekit.data.images import Pixels
from edgekit.errors import InputError
from edgekit.files import staging_folder
from edgekit.noise import hushed

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".3gp"}
# MPEG-4 stores its rate as a fraction with a small denominator, and some files state none.
RATE_DIGITS = 2
USUAL_RATE = 25.0


@dataclass(frozen=True)
class Video:
    # Upright and RGB. They can be read once.
    frames: Iterator[Pixels]
    first: Pixels
    rate: float
    # As the file states it, if it does.
    length: int | None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path) -> Video:
    with hushed():
        # An absolute path cannot be taken for an address.
        capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    rate, length = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    frames = _frames(capture)
    if (first := next(frames, None)) is None:
        raise InputError(f"Cannot read the video {path}. Save it again as H.264 in an .mp4.")
    rate = round(rate, RATE_DIGITS) if 0.1 < rate < 600 else USUAL_RATE
    return Video(chain([first], frames), first, rate, length if length > 0 else None)


def _frames(capture: cv2.VideoCapture) -> Iterator[Pixels]:
    try:
        while True:
            with hushed():
                found, frame = capture.read()
            if not found:
                return
            yield np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()


def write_video(path: Path, frames: Iterable[Pixels], like: Video) -> None:
    """An .mp4 without sound."""
    height, width, _ = like.first.shape
    with staging_folder(path.parent) as staging:
        unfinished = staging.resolve() / "video.mp4"
        with hushed():
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            writer = cv2.VideoWriter(str(unfinished), codec, like.rate, (width, height))
        if not writer.isOpened():
            raise InputError(f"Cannot write a video of {width} x {height}. Scale it down.")
        try:
            for frame in frames:
                writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
        unfinished.replace(path)
