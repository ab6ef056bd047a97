"""The built-in models. Listing them needs no torch."""

import inspect
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.errors import InputError
from edgekit.info import Task

if TYPE_CHECKING:
    from torch import nn

WEIGHTS_FOLDER = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class BuiltIn:
    name: str
    task: Task
    size: int
    summary: str
    # "module:class" in this package. The class takes `classes` and `size`, and pixels in 0..1.
    constructor: str

    @property
    def weights(self) -> Path:
        return WEIGHTS_FOLDER / f"{self.name}.safetensors"

    @property
    def calibration(self) -> Path:
        return WEIGHTS_FOLDER / f"{self.name}-calibration"

    def build(self, **arguments: Any) -> "nn.Module":
        module, name = self.constructor.split(":")
        network = getattr(import_module(f"edgekit.networks.{module}"), name)
        known = inspect.signature(network).parameters
        if unknown := sorted(arguments.keys() - known.keys()):
            raise InputError(
                f"{self.name} has no option {unknown[0]!r}. It has: {', '.join(known)}."
            )
        for key, value in arguments.items():
            usual = known[key].default
            if type(value) is not type(usual) and (type(value), type(usual)) != (int, float):
                raise InputError(f"{key} cannot be {value!r}. Give a value like {usual!r}.")
        return network(**arguments)


BUILT_IN = {
    model.name: model
    for model in [
        BuiltIn("veloxnet", "classify", 224, "Aerial disaster classifier", "veloxnet:VeloxNet"),
        BuiltIn("fmcsnet", "detect", 320, "Everyday object detector", "fmcsnet:FMCSNet"),
    ]
}
