"""Checkpoints: safetensors files whose metadata rebuilds the model around the weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from edgekit.errors import InputError, first_line
from edgekit.files import write_atomically
from edgekit.info import METADATA_KEY, ModelInfo


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(key for key in weights if isinstance(weights[key], Tensor)):
        digest.update(name.encode())
        flat = weights[name].detach().cpu().flatten().contiguous()
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()[:12]


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, metadata))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. If it was cut short, copy it again."
        ) from error


def save_checkpoint(path: Path, weights: Mapping[str, Tensor], info: ModelInfo) -> None:
    info = replace(info, weights_hash=hash_weights(weights))
    save_tensors(path, weights, {METADATA_KEY: info.to_json()})


def load_checkpoint(path: Path) -> tuple[dict[str, Tensor], ModelInfo]:
    weights, metadata = load_tensors(path)
    if METADATA_KEY not in metadata:
        raise InputError(
            f"{path} holds weights but is not an edgekit checkpoint. "
            f"Name the model as the source, and add: --weights {path}"
        )
    info = ModelInfo.from_json(metadata[METADATA_KEY], path)
    if hash_weights(weights) != info.weights_hash:
        raise InputError(f"The weights in {path} are damaged. Copy the file again.")
    return weights, info
