"""A user's own nn.Module: made by `file.py:factory`, or handed to the Python API."""

import copy
import importlib
import sys
import traceback
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from edgekit.errors import EdgekitError, InputError, first_line, some_of

# The stand-in package of a file that is in none, so that its name collides with nothing.
LOOSE_FILES = "edgekit_source"


@dataclass
class _LastImport:
    """What the last user's file added. Two projects may each have a package named `models`."""

    folders: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)

    def undo(self) -> None:
        for folder in self.folders:
            if folder in sys.path:
                sys.path.remove(folder)
        for name in self.modules:
            sys.modules.pop(name, None)


_last = _LastImport()


def call_factory(file: Path, factory: str) -> nn.Module:
    if not file.is_file():
        raise InputError(f"There is no Python file at {file}. Check the path.")
    try:
        # Seeded, so that every command sees the same model even if its weights are random.
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            module = _import(file.resolve())
            if not hasattr(module, factory):
                own = [
                    name
                    for name, value in vars(module).items()
                    if callable(value) and getattr(value, "__module__", "") == module.__name__
                ]
                raise InputError(
                    f"Name the function or class that builds the model, as {file}:NAME. "
                    f"The file defines: {some_of(own) or 'none'}."
                )
            made = getattr(module, factory)
            model = made if isinstance(made, nn.Module) else made()
    except EdgekitError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {f.lineno}" for f in frames if Path(f.filename) == file.resolve()]
        raise InputError(
            f"{file}:{factory} raised {type(error).__name__}{''.join(lines[-1:])}: "
            f"{first_line(error)}. It must build the model when called with no arguments; "
            "--verbose shows the traceback."
        ) from error
    if not isinstance(model, nn.Module):
        raise InputError(f"{file}:{factory} returned {type(model).__name__}. Return an nn.Module.")
    return model


def _import(file: Path) -> ModuleType:
    root = file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    _last.undo()
    # They stay on the path afterwards, for imports inside forward().
    folders = list(dict.fromkeys([root, file.parent, Path.cwd()]))
    _last.folders = [str(folder) for folder in folders]
    sys.path[:0] = _last.folders[:1]
    sys.path += _last.folders[1:]
    importlib.invalidate_caches()
    before = set(sys.modules)
    parts = file.relative_to(root).with_suffix("").parts
    if root == file.parent:
        package = ModuleSpec(LOOSE_FILES, None, is_package=True)
        package.submodule_search_locations = [str(root)]
        sys.modules[LOOSE_FILES] = module_from_spec(package)
        parts = (LOOSE_FILES, *parts)
    try:
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    finally:
        own = {LOOSE_FILES} | {path.stem for folder in folders for path in folder.iterdir()}
        own -= {name.split(".")[0] for name in before}
        _last.modules = [name for name in sys.modules if name.split(".")[0] in own]


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside the wrappers that serve training."""
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("TorchScript cannot be exported. Give the nn.Module that it was made of.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


def private_copy(model: nn.Module) -> nn.Module:
    # deepcopy refuses tensors that are results of others, such as weight_norm's.
    derived = {
        id(value): value.detach().clone()
        for layer in model.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(model, derived)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot copy the model: {first_line(error)}. Remove that attribute from it."
        ) from error
