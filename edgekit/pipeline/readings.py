"""What a model's outputs say about one photo, in words and as files."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from edgekit.data.images import Pixels
from edgekit.data.preprocessing import place
from edgekit.pipeline.predictor import Outputs, Predictor

Colour = tuple[int, ...]

GOLDEN_ANGLE = 137.5


@dataclass(frozen=True)
class Finding:
    label: str
    # A probability; for a mask, the share of the pixels.
    score: float
    # (left, top, right, bottom) in the upright photo's pixels.
    box: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Reading:
    findings: list[Finding]
    # For each ending of a file's name, what makes its content.
    files: dict[str, Callable[[], bytes]] = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    predictor: Predictor
    photo: Pixels
    outputs: Outputs
    # How many classes a classifier lists.
    top: int
    # The least score of a box that a detector lists.
    min_score: float


def class_colour(index: int) -> Colour:
    return ImageColor.getrgb(f"hsl({index * GOLDEN_ANGLE % 360:.0f}, 85%, 60%)")


@lru_cache(maxsize=1)
def tag_font(picture_size: tuple[int, int]) -> ImageFont.FreeTypeFont:
    import matplotlib

    # Pillow's own font has no accents.
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(file, max(11, max(picture_size) // 45))


def write_tag(
    picture: Image.Image, corner: tuple[float, float], text: str, colour: Colour
) -> float:
    """Draw `text` on a patch of colour, and return the patch's lower edge."""
    font, pen = tag_font(picture.size), ImageDraw.Draw(picture)
    bottom = corner[1] + sum(font.getmetrics())
    pen.rectangle((*corner, corner[0] + font.getlength(text) + 4, bottom), colour)
    pen.text((corner[0] + 2, corner[1]), text, "black", font)
    return bottom


def encoded(picture: Image.Image, kind: str = "JPEG") -> bytes:
    content = io.BytesIO()
    picture.save(content, kind, quality=92)
    return content.getvalue()


def _with_legend(pixels: Pixels, findings: dict[int, Finding]) -> bytes:
    picture, top = Image.fromarray(pixels), 0.0
    for index, found in findings.items():
        top = write_tag(picture, (0, top), f"{found.label} {found.score:.0%}", class_colour(index))
    return encoded(picture)


def read_classes(question: Question) -> Reading:
    scores, labels = question.outputs[0][0], question.predictor.info.labels
    best = np.argsort(-scores, kind="stable")[: question.top].tolist()
    findings = {index: Finding(labels[index], float(scores[index])) for index in best}
    return Reading([*findings.values()], {".jpg": lambda: _with_legend(question.photo, findings)})


def read_mask(question: Question) -> Reading:
    photo, labels = question.photo, question.predictor.info.labels
    logits = question.outputs[0][0]
    if len(logits) == 1:
        # One map is the odds of the one class against the background.
        logits, labels = np.concatenate([np.zeros_like(logits), logits]), ("background", *labels)
    mask = _mask_of(logits, question)
    counts = np.bincount(mask.ravel())[: len(labels)]
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    findings = {index: Finding(labels[index], float(counts[index] / mask.size)) for index in order}

    def overlay() -> bytes:
        palette = np.zeros((int(mask.max()) + 1, 3), np.uint8)
        for index in findings:
            palette[index] = class_colour(index)
        return _with_legend(
            np.asarray(cv2.addWeighted(photo, 0.5, palette[mask], 0.5, 0)), findings
        )

    files = {".jpg": overlay, "-mask.png": lambda: encoded(Image.fromarray(mask), "PNG")}
    return Reading([*findings.values()], files)


def _mask_of(logits: np.ndarray, question: Question) -> np.ndarray:
    """The class of each of the photo's pixels."""
    rule, (height, width, _) = question.predictor.rule, question.photo.shape
    classes = np.stack([cv2.resize(one, (rule.width, rule.height)) for one in logits]).argmax(0)
    kind = np.uint8 if len(logits) <= 255 else np.uint16
    # A border of "no class" takes whatever falls outside the model's input.
    framed = np.pad(classes.astype(kind), 1, constant_values=np.iinfo(kind).max)
    at = place(height, width, rule)
    rows = np.floor(at.top + (np.arange(height) + 0.5) * at.height / height).astype(int)
    columns = np.floor(at.left + (np.arange(width) + 0.5) * at.width / width).astype(int)
    return framed[rows.clip(-1, rule.height) + 1][:, columns.clip(-1, rule.width) + 1]


def read_raw(question: Question) -> Reading:
    def archive() -> bytes:
        content = io.BytesIO()
        np.savez(content, *question.outputs)
        return content.getvalue()

    return Reading([], {".npz": archive})
