"""Where training runs: the device, and this process's place among those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if process_count() > 1 else 0


def is_leader() -> bool:
    """Only the first process validates, reports, and writes the run."""
    return rank() == 0


def best_device() -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    # Apple's GPU has no collective operations.
    if accelerator is None or (accelerator.type == "mps" and process_count() > 1):
        return torch.device("cpu")
    return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", 0)))


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@contextmanager
def process_group() -> Iterator[None]:
    if process_count() == 1 or dist.is_initialized():
        yield
        return
    device = best_device()
    if device.type != "cpu":
        torch.accelerator.set_device_index(device)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    try:
        yield
    finally:
        dist.destroy_process_group()


def from_leader(value: Value) -> Value:
    """The leader's value, in every process. Machines need not share a disk."""
    values: list[object] = [value]
    if process_count() > 1:
        dist.broadcast_object_list(values)
    return cast(Value, values[0])


def mean_over_processes(value: Tensor) -> float:
    total = value.detach().clone()
    if process_count() > 1:
        dist.all_reduce(total)
    return total.item() / process_count()
