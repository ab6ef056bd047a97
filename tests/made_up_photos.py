"""Photos that a model learns to tell apart in seconds: blotches of noise, tinted by class."""

import numpy as np
from PIL import Image

TINTS = {"café": (150, 30, 30), "green leaf": (30, 150, 30), "sky": (30, 30, 150)}


def photo(rng, tint, size=(64, 36)):
    blotches = rng.integers(0, 100, (6, 6, 3)) + tint
    return Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def write_classes(root, count, seed=0, size=(64, 36), tints=TINTS):
    """`count` photos in each class's folder under `root`."""
    rng = np.random.default_rng(seed)
    for label, tint in tints.items():
        (root / label).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            photo(rng, tint, size).save(root / label / f"{seed}-{number}.png")
    return root
