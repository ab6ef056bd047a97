"""From annotated photos to a detector's training run: the splits and the recipes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from edgekit.data.annotations.reading import read_annotations
from edgekit.data.annotations.records import AnnotatedImage
from edgekit.data.fingerprints import unpack
from edgekit.data.image_cache import ImageCache
from edgekit.data.labelled import Sample, Split
from edgekit.data.splitting import complete_splits, warn_of_leaks
from edgekit.data.text import label_key
from edgekit.errors import InputError, some_of
from edgekit.networks.fmcsnet import STRIDES, FMCSNet
from edgekit.progress import note
from edgekit.training.detection import DetectionBatches, DetectionObjective
from edgekit.training.job import Job, Plan
from edgekit.training.recipe import Recipe
from edgekit.training.teacher_maps import TeacherMaps

PAPER = Recipe(
    100,
    32,
    1e-4,
    weight_decay=0.01,
    schedule="step",
    max_gradient_norm=None,
    strong_augmentation=False,
)
FROM_SCRATCH = Recipe(
    150,
    32,
    5e-3,
    optimizer="muon",
    max_gradient_norm=5.0,
    sizes=((0.0, 0.5), (0.45, 0.6), (0.68, 0.8), (0.88, 1.0)),
    class_balance=0.3,
)
FINE_TUNE = replace(FROM_SCRATCH, batch_size=16, learning_rate=3e-3, sizes=((0.0, 0.7), (0.6, 1.0)))
# Fine-tuning shows the model about this many photos, within the range of epochs.
FINE_TUNE_PHOTOS = 12_000
FINE_TUNE_EPOCHS = (20, 150)
# In the input's pixels. An object narrower than the finest cells is seldom found.
SMALLEST_SIDE = STRIDES[0]
NO_OBJECTS = "(no objects)"


def _default_recipe(job: Job, photos: int, typical_side: float) -> Recipe:
    if job.recipe_name == "paper":
        return PAPER
    fewest, most = FINE_TUNE_EPOCHS
    epochs = min(most, max(fewest, math.ceil(FINE_TUNE_PHOTOS / photos)))
    recipe = FROM_SCRATCH if job.start is None else replace(FINE_TUNE, epochs=epochs)
    # Small inputs train faster, but only where they leave the objects large enough to learn.
    least = 2 * SMALLEST_SIDE / typical_side
    sizes = tuple((start, min(1.0, max(share, least))) for start, share in recipe.sizes)
    return replace(recipe, sizes=sizes)


def _typical_side(images: Sequence[AnnotatedImage], size: int) -> float:
    """The median of the objects' shorter sides at the input's size. Says so if it is too small."""
    edges = np.array([box.edges for image in images for box in image.targets])
    sides = size * (edges[:, 2:] - edges[:, :2]).min(1)
    typical = float(np.median(sides))
    if typical < SMALLEST_SIDE:
        enough = STRIDES[-1] * math.ceil(size * 2 * SMALLEST_SIDE / typical / STRIDES[-1])
        note(
            f"Warning: at size {size}, {np.mean(sides < SMALLEST_SIDE):.0%} of the boxes are under "
            f"{SMALLEST_SIDE} pixels across, too small to detect. Use --size {enough}, or cut the "
            "photos into tiles."
        )
    return typical


def _rarest_labels(images: Sequence[AnnotatedImage]) -> list[str]:
    counts = Counter(box.label for image in images for box in image.targets)
    shown = (sorted(box.label for box in image.targets) for image in images)
    return [min(labels, key=counts.__getitem__, default=NO_OBJECTS) for labels in shown]


def _splits(
    images: Sequence[AnnotatedImage], cache: ImageCache, job: Job, seed: int
) -> list[Split]:
    given = [image.split for image in images]
    splits = complete_splits(given, _rarest_labels(images), cache, seed)
    trained, validated = unpack(job.base.seen.train), unpack(job.base.seen.val)
    pairs = list(zip(splits, cache.fingerprints, strict=True))
    spoilt = any(split == "val" and digest in trained for split, digest in pairs)
    if not spoilt or not any(split != "test" and digest in validated for split, digest in pairs):
        return splits
    note("The starting weights were trained on these photos, so their validation photos stay.")
    return [s if s == "test" else "val" if digest in validated else "train" for s, digest in pairs]


@torch.no_grad()
def _keep_known_classes(model: FMCSNet, labels: Sequence[str], job: Job) -> None:
    """A class that the starting weights know begins where they left it."""
    if not isinstance(job.start, FMCSNet):
        return
    known = {label_key(label): row for row, label in enumerate(job.base.labels)}
    for row, label in enumerate(labels):
        if (source := known.get(label_key(label))) is not None:
            for name, values in model.head.classes.named_parameters():
                values[row] = job.start.head.classes.get_parameter(name)[source]


def _part(
    images: Sequence[AnnotatedImage], splits: Sequence[Split], split: Split, job: Job
) -> dict[int, AnnotatedImage]:
    part = {index: image for index, image in enumerate(images) if splits[index] == split}
    if not any(image.targets for image in part.values()):
        raise InputError(f"{job.data} leaves no objects for the {split} split. Add more photos.")
    return part


def plan_detection(job: Job) -> Plan:
    data, rule = read_annotations(job.data, job.images), job.base.preprocessing
    assert rule is not None
    images, labels = data.images, data.labels
    model = job.network(labels)
    assert isinstance(model, FMCSNet)
    _keep_known_classes(model, labels, job)
    typical_side = _typical_side(images, rule.height)

    cache = ImageCache([image.path for image in images], rule, job.workspace / "photos")
    digests = cache.fingerprints
    splits = _splits(images, cache, job, job.overrides["seed"])
    train, val = _part(images, splits, "train", job), _part(images, splits, "val", job)
    warn_of_leaks(zip((image.path for image in images), splits, digests, strict=True))
    taught = {box.label for image in train.values() for box in image.targets}
    if untaught := [label for label in labels if label not in taught]:
        note(f"Warning: no training photo shows {some_of(untaught)}, so it will not be found.")

    recipe = job.recipe(_default_recipe(job, len(train), typical_side))
    teacher = None
    if recipe.teacher:
        teacher = TeacherMaps(recipe.teacher, cache, list(train), job.workspace / "teacher")
    rows = zip(images, _rarest_labels(images), splits, strict=True)
    return Plan(
        DetectionObjective(model, labels, rule, recipe, cache, val),
        DetectionBatches(cache, train, labels, rule.height, recipe, teacher),
        recipe,
        job.info(labels, recipe, [digests[i] for i in train], [digests[i] for i in val]),
        [Sample(image.path, label, split) for image, label, split in rows],
        [
            (digests[index], splits[index], [(box.label, box.edges) for box in image.targets])
            for index, image in (train | val).items()
        ],
    )
