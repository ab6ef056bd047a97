"""Matching a data set's class names to a model's classes."""

from collections import defaultdict
from collections.abc import Iterable

from edgekit.data.annotations.records import AnnotatedImage, AnnotatedSet
from edgekit.data.text import clean_label, label_key
from edgekit.errors import InputError, some_of
from edgekit.info import ModelInfo


def match_labels(names: Iterable[str], info: ModelInfo) -> dict[str, int]:
    """The class index of each name: by its exact spelling, else whatever its case or separators."""
    exact, loose = defaultdict(set), defaultdict(set)
    for spellings in (info.labels, info.label_aliases):
        for index, spelling in enumerate(spellings):
            exact[clean_label(spelling)].add(index)
            loose[label_key(spelling)].add(index)
    found = {name: exact[clean_label(name)] or loose[label_key(name)] for name in sorted({*names})}
    if unknown := [name for name, indices in found.items() if not indices]:
        raise InputError(
            f"The data has classes that {info.name} does not: {some_of(unknown)}. The model's "
            f"classes are: {some_of(info.labels) or 'unnamed'}. Rename the data's classes to "
            "match, name the model's with --labels, or train a model on this data."
        )
    for name, indices in found.items():
        if len(indices) > 1:
            aliases = [info.label_aliases[index] for index in sorted(indices) if info.label_aliases]
            way_out = (
                f"Rename it to {' or '.join(aliases)}" if aliases else "Give distinct --labels"
            )
            raise InputError(f"{name!r} names {len(indices)} of {info.name}'s classes. {way_out}.")
    return {name: min(indices) for name, indices in found.items()}


def in_model_terms(data: AnnotatedSet, info: ModelInfo) -> list[AnnotatedImage]:
    """The images, with each label spelt as the model spells it."""
    numbers = match_labels((box.label for image in data.images for box in image.boxes), info)
    names = {name: info.labels[number] for name, number in numbers.items()}
    return [image.relabelled(names) for image in data.images]
