"""Running .onnx files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from edgekit.info import METADATA_KEY, ModelInfo
from edgekit.runtimes.session import TensorSpec

FATAL_ONLY = 4


class OnnxSession:
    def __init__(self, model: Path | bytes, threads: int) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = FATAL_ONLY
        # Idle workers that spin would take the cores from whatever runs between two calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = [_spec(argument) for argument in self._session.get_inputs()]
        self.outputs = [_spec(argument) for argument in self._session.get_outputs()]
        record = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self.info = None if record is None else ModelInfo.from_json(record, model)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        feed = {spec.name: value for spec, value in zip(self.inputs, inputs, strict=True)}
        return list(self._session.run(None, feed))


def _spec(argument: onnxruntime.NodeArg) -> TensorSpec:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    return TensorSpec.of(argument.name, argument.shape, {"float": "f4"}.get(element, element))
