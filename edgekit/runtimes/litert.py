"""Running .tflite files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from edgekit.info import METADATA_KEY, ModelInfo
from edgekit.runtimes.session import TensorSpec


class LiteRTSession:
    def __init__(self, path: Path, threads: int) -> None:
        content = path.read_bytes()
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self.inputs = [TensorSpec.of(d["name"], d["shape"], d["dtype"]) for d in self._inputs]
        self.outputs = [TensorSpec.of(d["name"], d["shape"], d["dtype"]) for d in self._outputs]
        record = _metadata(content).get(METADATA_KEY)
        self.info = None if record is None else ModelInfo.from_json(record, path)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        for detail, value in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(detail["index"], value)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(detail["index"]) for detail in self._outputs]

    def delegation(self) -> tuple[int, list[str]]:
        """How many partitions XNNPACK runs, and the operators that it left to LiteRT."""
        # Delegate nodes are appended to the operators that they replace, with no public view.
        operators = self._interpreter._get_ops_details()
        partitions = [op for op in operators if op["op_name"] == "DELEGATE"]
        makers = {int(tensor): op for op in operators for tensor in op["outputs"]}
        pending = [detail["index"] for detail in self._outputs]
        running: dict[int, str] = {}
        while pending:
            op = makers.get(int(pending.pop()))
            if op is not None and op["index"] not in running:
                running[op["index"]] = op["op_name"]
                pending += list(op["inputs"])
        declined = [running[index] for index in sorted(running) if running[index] != "DELEGATE"]
        return len(partitions), declined


def _metadata(content: bytes) -> dict[str, bytes]:
    model = schema.Model.GetRootAs(content)
    entries = (model.Metadata(index) for index in range(model.MetadataLength()))
    return {
        entry.Name().decode(): bytes(model.Buffers(entry.Buffer()).DataAsNumpy())
        for entry in entries
    }
