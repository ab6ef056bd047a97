"""What the sources from timm and torchvision share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from edgekit.errors import EdgekitError, InputError, first_line


def import_library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(f"This model needs {name}. Run: pip install timm torchvision") from error


@contextmanager
def downloading(source: str) -> Iterator[None]:
    try:
        yield
    except EdgekitError:
        raise
    except Exception as error:
        # The hubs' clients share no base class for their errors.
        raise InputError(
            f"Cannot get the pretrained weights of {source}: {first_line(error)}. Check the "
            "connection, or give a weights file with --weights."
        ) from error


def imagenet_classes(subset: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names and the synsets of an ImageNet subset, in class order."""
    catalogue = import_library("timm").data.ImageNetInfo(subset)
    names = (lemmas.split(",")[0] for lemmas in catalogue.label_descriptions())
    return tuple(names), tuple(catalogue.label_names())
