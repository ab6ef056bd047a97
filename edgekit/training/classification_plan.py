"""From labelled photos to a classifier's training run: the splits and the recipes."""

import math
from dataclasses import replace

from edgekit.data.fingerprints import fingerprint
from edgekit.data.image_cache import ImageCache
from edgekit.data.images import map_images
from edgekit.data.labelled import Sample, read_labelled
from edgekit.data.splitting import complete_splits, warn_of_leaks
from edgekit.errors import InputError, some_of
from edgekit.networks.registry import BUILT_IN
from edgekit.training.classification import ClassificationBatches, ClassificationObjective
from edgekit.training.job import Job, Plan
from edgekit.training.recipe import Recipe

# Training crops come from a copy that is this much larger than the input: 288 for 224.
CROP_MARGIN = 9 / 7
GROWING_SIZES = ((0.0, 0.5), (0.7, 5 / 7), (0.88, 1.0))

PAPER = Recipe(
    300,
    32,
    1e-3,
    weight_decay=0.0,
    optimizer="adam",
    schedule="constant",
    max_gradient_norm=None,
    strong_augmentation=False,
)
FROM_SCRATCH = Recipe(
    70, 32, 3e-3, optimizer="muon", sizes=GROWING_SIZES, class_balance=0.8, label_smoothing=0.1
)
FINE_TUNE = replace(FROM_SCRATCH, epochs=30, batch_size=16, learning_rate=2e-3)
# Some of the zoo's models take one size only, and their pretrained weights suit AdamW.
ZOO_FINE_TUNE = Recipe(10, 16, 5e-4, class_balance=0.8, label_smoothing=0.1)
ZOO_FROM_SCRATCH = replace(ZOO_FINE_TUNE, epochs=70, batch_size=32, learning_rate=2e-3)
# Fine-tuning on more photos than this takes fewer epochs, down to a quarter as many.
SMALL_DATA_SET = 500


def _default_recipe(job: Job, photos: int) -> Recipe:
    architecture = job.base.details["architecture"]
    built_in = architecture["model"] in BUILT_IN
    if job.overrides.get("teacher") and not built_in:
        raise InputError("Only the built-in models learn from a --teacher. Leave it out.")
    if job.recipe_name == "paper":
        return PAPER
    if job.start is None:
        recipe = FROM_SCRATCH if built_in else ZOO_FROM_SCRATCH
    else:
        recipe = FINE_TUNE if built_in else ZOO_FINE_TUNE
        share = min(1.0, max(0.25, SMALL_DATA_SET / photos))
        recipe = replace(recipe, epochs=math.ceil(recipe.epochs * share))
    # A dense gate has a weight for each pair of positions, so its size cannot change.
    return replace(recipe, sizes=PAPER.sizes) if architecture.get("gate") == "dense" else recipe


def _classes(samples: list[Sample], job: Job) -> list[str]:
    labels = sorted({s.label for s in samples if s.split in (None, "train")})
    if len(labels) < 2:
        raise InputError(
            f"Training needs two classes or more, and {job.data} has "
            f"{f'only {labels[0]}' if labels else 'no training images'}. Give the folder that "
            "holds one folder for each class."
        )
    if untrained := sorted({s.label for s in samples}.difference(labels)):
        raise InputError(
            f"{job.data} has no training images of {some_of(untrained)}. Add some, or remove "
            "the class from the other splits."
        )
    return labels


def plan_classification(job: Job) -> Plan:
    samples = read_labelled(job.data, job.images)
    labels, rule = _classes(samples, job), job.base.preprocessing
    assert rule is not None
    pool = [s for s in samples if s.split in (None, "train")]
    held = [s for s in samples if s.split not in (None, "train")]
    recipe = job.recipe(_default_recipe(job, len(pool)))
    model = job.network(labels)

    side = round(rule.height * CROP_MARGIN)
    enlarged = replace(rule, height=side, width=side)
    cache = ImageCache([s.path for s in pool], enlarged, job.workspace / "train")
    if not any(s.split == "val" for s in held):
        splits = complete_splits(
            [s.split for s in pool], [s.label for s in pool], cache, recipe.seed
        )
        pool = [replace(s, split=split) for s, split in zip(pool, splits, strict=True)]
    samples = pool + held
    if not any(s.split == "val" for s in samples):
        raise InputError(f"{job.data} has too few distinct photos to validate on. Add more.")
    val = [s for s in samples if s.split == "val"]
    val_cache = ImageCache([s.path for s in val], rule, job.workspace / "val")
    test = [s for s in held if s.split == "test"]
    digests = dict(zip(pool + val, cache.fingerprints + val_cache.fingerprints, strict=True))
    digests |= zip(test, map_images(fingerprint, [s.path for s in test], "Checking"), strict=True)
    warn_of_leaks((s.path, s.split or "train", digests[s]) for s in samples)

    numbers = {label: number for number, label in enumerate(labels)}
    train = {index: numbers[s.label] for index, s in enumerate(pool) if s.split == "train"}
    trained_on = [cache.fingerprints[index] for index in train]
    return Plan(
        ClassificationObjective(model, rule, recipe, val_cache, [numbers[s.label] for s in val]),
        ClassificationBatches(cache, train, rule.height, recipe),
        recipe,
        job.info(labels, recipe, trained_on, val_cache.fingerprints),
        samples,
        [(digests[s], s.label, s.split) for s in samples if s.split != "test"],
    )
