"""What a model file holds, read without loading it into a runtime, which it might crash."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import EdgekitError, InputError, first_line
from edgekit.info import ModelInfo
from edgekit.runtimes.session import is_model_file

Shape = tuple[int, ...]
MAX_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Port:
    """An input or an output. A size that the file leaves open is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str
    # Scale and zero point, where the caller must quantize or dequantize the values.
    quantization: tuple[float, int] | None = None

    @property
    def is_open(self) -> bool:
        """Whether a size other than the batch is open, so that there is no shape to assume."""
        return None in self.shape[1:]

    @property
    def sizes(self) -> Shape:
        return tuple(1 if size is None else size for size in self.shape)


@dataclass(frozen=True)
class Contents:
    path: Path
    # "tflite" or "onnx".
    format: str
    # None for a file that another tool made.
    info: ModelInfo | None
    inputs: list[Port]
    outputs: list[Port]
    operators: dict[str, int]
    # Whether it computes with 8-bit or 16-bit integers anywhere.
    quantized: bool
    stored_weights: int
    # Of its convolutions and matrix products. None where they cannot all be counted.
    stored_multiply_adds: int | None
    # An .onnx file's external data, relative to its folder.
    companions: tuple[str, ...] = ()

    @property
    def size_bytes(self) -> int:
        files = [self.path, *(self.path.parent / name for name in self.companions)]
        return sum(file.stat().st_size for file in files)

    # Export folds and pads layers, so the source model's counts are the ones to quote.
    @property
    def parameters(self) -> int:
        return self._recorded("parameters") or self.stored_weights

    @property
    def multiply_adds(self) -> int | None:
        return self._recorded("multiply_adds") or self.stored_multiply_adds

    def _recorded(self, name: str) -> int | None:
        return self.info.details.get(name) if self.info else None


def read_contents(path: Path, input_shapes: Sequence[Shape] = ()) -> Contents:
    """`input_shapes`, each without the batch, settle the sizes that the file leaves open."""
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Check the path.")
    if not is_model_file(path):
        raise InputError(
            f"{path} is not a .tflite or .onnx file. Run `edgekit export` on it first."
        )
    if path.stat().st_size >= MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than 2 GiB, which is the limit. Use a smaller model.")
    try:
        if path.suffix.lower() == ".tflite":
            from edgekit.runtimes.tflite_contents import read_tflite

            return read_tflite(path, input_shapes)
        from edgekit.runtimes.onnx_contents import read_onnx

        return read_onnx(path, input_shapes)
    except (EdgekitError, OSError):
        raise
    except Exception as error:
        # A damaged flatbuffer or protobuf fails in whichever call first meets the damage.
        raise InputError(
            f"{path} is damaged or cut short ({first_line(error)}). Export or copy it again."
        ) from error


def settle(inputs: list[Port], shapes: Sequence[Shape], path: Path) -> list[Port]:
    """`inputs` with their open sizes taken from `shapes`."""
    if not shapes or not any(port.is_open for port in inputs):
        return inputs
    if len(shapes) != len(inputs):
        raise InputError(f"{path} has {len(inputs)} inputs. Give --input-shape once for each.")
    settled = []
    for port, given in zip(inputs, shapes, strict=True):
        shape = (port.sizes[0], *given)
        pairs = zip(port.shape, shape, strict=False)
        if len(shape) != len(port.shape) or any(own not in (None, new) for own, new in pairs):
            raise InputError(
                f"{path} takes {describe_shape(port.shape)} as {port.name!r}, which "
                f"--input-shape {','.join(map(str, given))} does not fit. Leave out the batch."
            )
        settled.append(Port(port.name, shape, port.dtype, port.quantization))
    return settled


def describe_shape(shape: Sequence[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"
