"""Inputs to check a file on, and the source's own answers to them."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import softmax

from edgekit.data.images import Pixels
from edgekit.data.preprocessing import normalise
from edgekit.errors import InputError
from edgekit.graph.nodes import Array
from edgekit.networks.running import source_runner
from edgekit.networks.source import Source
from edgekit.pipeline.verification import FLOAT_TOLERANCE, Probe, relative_error

PROBE_COUNT = 3
SIDES = np.array([-np.inf, np.inf], np.float32)


def make_probes(source: Source, adds_softmax: bool, photos: Sequence[Pixels] = ()) -> list[Probe]:
    """Made-up scenes, then any of the user's `photos`, which are already fitted to the input."""
    rule, run, rng = source.info.preprocessing, source_runner(source), np.random.default_rng(0)
    feeds: list[list[Array]]
    if rule:
        scenes = [_scene(rule.height, rule.width, rule.channels, rng) for _ in range(PROBE_COUNT)]
        feeds = [[image[None]] for image in (*scenes, *photos)]
    else:
        draws = (rng.random, rng.standard_normal, rng.standard_normal)
        feeds = [[draw(s, np.float32) for s in source.input_shapes] for draw in draws]
    probes, steady = [], []
    for feed in feeds:
        source_feed = [normalise(feed[0], rule)] if rule else feed
        outputs = run(source_feed)
        # A model may take a root or a logarithm of its input, and so fail on negative numbers.
        if not all(np.isfinite(output).all() for output in outputs):
            continue
        expected = [output.astype(np.float64) for output in outputs]
        if adds_softmax:
            expected[0] = softmax(expected[0], axis=1)
        probes.append(Probe(feed, source_feed, expected))
        # Where the last bit of the input moves the source's own answer, it has none to match.
        nudged = run([np.nextafter(x, rng.choice(SIDES, x.shape)) for x in source_feed])
        if max(map(relative_error, nudged, outputs)) <= FLOAT_TOLERANCE / 4:
            steady.append(probes[-1])
    if not probes:
        raise InputError("The model returns NaN or infinity. Check its weights and --std.")
    return steady or probes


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
