"""Random changes to a photo that leave its label alone."""

import math

import cv2
import numpy as np

from edgekit.data.images import Pixels

# Apps resize in many ways, and a small model notices the difference unless it has seen them all.
INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA)
LUMA = np.array([0.299, 0.587, 0.114])


def random_view(
    image: Pixels, side: int, areas: tuple[float, float], rng: np.random.Generator
) -> Pixels:
    """A crop that covers a share of the image within `areas`, resized, and mirrored by chance."""
    area, aspect = rng.uniform(*areas), math.exp(rng.uniform(-0.3, 0.3))
    height = max(1, round(image.shape[0] * min(1.0, math.sqrt(area / aspect))))
    width = max(1, round(image.shape[1] * min(1.0, math.sqrt(area * aspect))))
    top, left = rng.integers(image.shape[0] - height + 1), rng.integers(image.shape[1] - width + 1)
    crop = image[top : top + height, left : left + width]
    view = cv2.resize(crop, (side, side), interpolation=int(rng.choice(INTERPOLATIONS)))
    return np.asarray(cv2.flip(view, 1) if rng.random() < 0.5 else view)


def jitter_colour(image: Pixels, rng: np.random.Generator, strength: float = 0.25) -> Pixels:
    """Brightness, contrast, saturation and white balance, as one colour matrix."""
    brightness, contrast, saturation = np.exp(rng.uniform(-strength, strength, 3))
    gains = brightness * np.exp(rng.uniform(-strength / 6, strength / 6, (3, 1)))
    matrix = gains * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    return np.asarray(cv2.transform(image, np.hstack([matrix, gains * (1 - contrast) * 115])))
