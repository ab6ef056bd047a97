"""Inputs to check a file on, and the source's own answers to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import softmax

from edgekit.data.images import Pixels
from edgekit.data.preprocessing import normalise
from edgekit.errors import InputError
from edgekit.graph.nodes import Array
from edgekit.networks.running import source_runner
from edgekit.networks.source import Source

PROBE_COUNT = 3


@dataclass(frozen=True)
class Probe:
    # What the file takes, what the source takes, and what the file must return.
    feed: list[Array]
    source_feed: list[Array]
    expected: list[Array]


def make_probes(source: Source, adds_softmax: bool, photos: Sequence[Pixels] = ()) -> list[Probe]:
    """Made-up scenes, then any of the user's `photos`, which are already fitted to the input."""
    rule, run, rng = source.info.preprocessing, source_runner(source), np.random.default_rng(0)
    if rule:
        scenes = [_scene(rule.height, rule.width, rule.channels, rng) for _ in range(PROBE_COUNT)]
        feeds = [[image[None]] for image in (*scenes, *photos)]
    else:
        draws = (rng.random, rng.standard_normal, rng.standard_normal)
        feeds = [[draw(s, np.float32) for s in source.input_shapes] for draw in draws]
    probes = []
    for feed in feeds:
        source_feed = [normalise(feed[0], rule)] if rule else feed
        expected = [output.astype(np.float64) for output in run(source_feed)]
        if adds_softmax:
            expected[0] = softmax(expected[0], axis=1)
        # A model may take a root or a logarithm of its input, and so fail on negative numbers.
        if all(np.isfinite(output).all() for output in expected):
            probes.append(Probe(feed, source_feed, expected))
    if not probes:
        raise InputError("The model returns NaN or infinity. Check its weights and --std.")
    return probes


def _scene(height: int, width: int, channels: int, rng: np.random.Generator) -> Pixels:
    """Smooth shading, hard edges and grain, so that every kind of filter has something to see."""
    scene = cv2.resize(rng.uniform(40, 215, (4, 4, 3)), (width, height))
    for _ in range(24):
        centre = (int(rng.integers(width)), int(rng.integers(height)))
        axes = (1 + int(rng.exponential(width / 10)), 1 + int(rng.exponential(height / 10)))
        colour = np.clip(rng.uniform(20, 235) + rng.normal(0, 35, 3), 0, 255).tolist()
        cv2.ellipse(scene, centre, axes, rng.uniform(0, 180), 0, 360, colour, -1)
    grainy = scene + rng.normal(0, 8, (height, width, 1))
    return np.ascontiguousarray(np.clip(grainy, 0, 255).astype(np.uint8)[..., :channels])
