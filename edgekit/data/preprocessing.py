"""From a photo to a model's input. Training, calibration, eval and predict all come here."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgekit.data.images import Pixels
from edgekit.info import Interpolation, Preprocessing

LETTERBOX_GREY = 114


@dataclass(frozen=True)
class Placement:
    """Where the whole photo lies in the model's input. A crop starts at negative coordinates."""

    top: int
    left: int
    height: int
    width: int


def place(height: int, width: int, rule: Preprocessing) -> Placement:
    if rule.resize == "stretch":
        return Placement(0, 0, rule.height, rule.width)
    if rule.resize == "letterbox":
        scale = min(rule.height / height, rule.width / width)
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
    else:
        # Rounds down twice, as timm and torchvision do.
        tall, wide = int(rule.height / rule.crop_fraction), int(rule.width / rule.crop_fraction)
        if tall * width >= wide * height:
            height, width = tall, tall * width // height
        else:
            height, width = wide * height // width, wide
    return Placement(
        round((rule.height - height) / 2), round((rule.width - width) / 2), height, width
    )


def resize(image: Pixels, height: int, width: int, interpolation: Interpolation) -> Pixels:
    if interpolation == "linear":
        return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR))
    resampling = Image.Resampling[interpolation.upper()]
    return np.asarray(Image.fromarray(image).resize((width, height), resampling))


def fit_image(image: Pixels, rule: Preprocessing) -> Pixels:
    """An RGB photo of any size as the uint8 [H, W, C] that an exported file takes."""
    at = place(image.shape[0], image.shape[1], rule)
    scaled = resize(image, at.height, at.width, rule.interpolation)
    if rule.resize == "letterbox":
        fitted = np.full((rule.height, rule.width, 3), LETTERBOX_GREY, np.uint8)
        fitted[at.top : at.top + at.height, at.left : at.left + at.width] = scaled
    else:
        fitted = scaled[-at.top : rule.height - at.top, -at.left : rule.width - at.left]
    if rule.channels == 1:
        return np.asarray(cv2.cvtColor(fitted, cv2.COLOR_RGB2GRAY), np.uint8)[..., None]
    return np.ascontiguousarray(fitted)


def normalise(batch: Pixels, rule: Preprocessing) -> NDArray[np.float32]:
    """uint8 [N, H, W, C] as the float [N, C, H, W] that the PyTorch model takes."""
    mean, std = np.array(rule.mean, np.float32), np.array(rule.std, np.float32)
    scaled = (batch.astype(np.float32) / np.float32(255) - mean) / std
    return np.asarray(scaled, np.float32).transpose(0, 3, 1, 2)
