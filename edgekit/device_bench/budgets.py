"""Limits that a model must keep to: latency, memory, size, parameters and computation."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgekit.device_bench.results import Measurement, Report, Verdict
from edgekit.device_bench.units import BYTES, COUNTS, MILLISECONDS, parse_quantity
from edgekit.errors import InputError

STATISTICS = ("median", "p90", "p95", "p99")
MEMORIES = {"model": "model's peak memory", "process": "process's peak memory"}
FLOPS = {prefix + word: scale for prefix, scale in COUNTS.items() for word in ("", "flop", "flops")}
MULTIPLY_ADDS = {
    prefix + word: scale for prefix, scale in COUNTS.items() for word in ("mac", "macs")
}


@dataclass(frozen=True)
class Budget:
    quantity: str
    unit: str
    limit: float
    read: Callable[[Measurement], float | None]
    # False for what belongs to the file, and is the same on every device.
    per_device: bool = False
    is_tail: bool = False

    def judge(self, subject: str, value: float | None, remark: str = "") -> Verdict:
        passed = value is not None and value <= self.limit
        limit = self._amount(self.limit)
        if value is None:
            summary = f"{self.quantity} could not be measured{remark}, so {limit} is not shown"
            summary += " to hold."
        else:
            side = "within" if passed else "over"
            summary = f"{self.quantity} of {self._amount(value)} is {side} {limit}{remark}."
        return Verdict(subject, self.quantity, self.unit, self.limit, value, passed, summary)

    def _amount(self, value: float) -> str:
        number = f"{value:.5g}" if self.unit == "ms" else f"{value:,.0f}"
        return f"{number} {self.unit}".strip()


def parse_budgets(
    latency: Sequence[str],
    memory: Sequence[str],
    size: str | None,
    parameters: str | None,
    flops: str | None,
) -> list[Budget]:
    budgets = [*map(_latency_budget, latency), *map(_memory_budget, memory)]
    if size is not None:
        limit = parse_quantity(size, BYTES, "--max-size", "650kB, 2MB or 2MiB")
        budgets.append(Budget("file size", "bytes", limit, lambda result: result.size_bytes))
    if parameters is not None:
        limit = parse_quantity(parameters, COUNTS, "--max-params", "400000, 400k or 1.5M")
        budgets.append(Budget("parameter count", "", limit, lambda result: result.parameters))
    if flops is not None:
        budgets.append(_computation_budget(flops))
    return budgets


def _qualified(text: str, choices: Sequence[str], option: str) -> tuple[str, str]:
    """ "p99:20ms" as ("p99", "20ms"). The first choice is the default."""
    *qualifier, amount = re.split("[:=]", text, maxsplit=1)
    choice = qualifier[0].strip().lower() if qualifier else choices[0]
    if choice not in choices:
        raise InputError(f"{option} has no {choice!r}. It has: {', '.join(choices)}.")
    return choice, amount


def _latency_budget(text: str) -> Budget:
    statistic, amount = _qualified(text, STATISTICS, "--max-latency")
    limit = parse_quantity(amount, MILLISECONDS, "--max-latency", "10ms or p99:25ms")

    def read(result: Measurement) -> float | None:
        return getattr(result.latency, f"{statistic}_ms") if result.latency else None

    return Budget(f"{statistic} latency", "ms", limit, read, True, statistic != "median")


def _memory_budget(text: str) -> Budget:
    whose, amount = _qualified(text, list(MEMORIES), "--max-memory")
    limit = parse_quantity(amount, BYTES, "--max-memory", "20MB or process:100MiB")
    return Budget(
        MEMORIES[whose], "bytes", limit, lambda r: getattr(r, f"{whose}_memory_bytes"), True
    )


def _computation_budget(text: str) -> Budget:
    example = "1.2G or 1.2GFLOPs, or 600MMACs for multiply-adds"
    limit = parse_quantity(text, FLOPS | MULTIPLY_ADDS, "--max-flops", example)
    if "mac" in text.lower():
        return Budget("computation", "multiply-adds", limit, lambda result: result.multiply_adds)
    return Budget(
        "computation (2 FLOPs a multiply-add)",
        "FLOPs",
        limit,
        lambda result: None if result.multiply_adds is None else 2 * result.multiply_adds,
    )


def judge(budgets: Sequence[Budget], report: Report) -> Iterator[Verdict]:
    by_file = {result.file: result for result in report.results}
    measured = {result.device for result in report.results}
    for budget in budgets:
        if not budget.per_device:
            yield from (budget.judge(name, budget.read(result)) for name, result in by_file.items())
        for result in report.results if budget.per_device else ():
            if result.emulated:
                yield budget.judge(result.title, None, " on an emulator")
            else:
                remark = ", in a noisy run" if result.noisy and budget.unit == "ms" else ""
                value = budget.read(result)
                yield budget.judge(result.title, value, "" if value is None else remark)
        for device in report.devices:
            if device.name not in measured and (budget.per_device or not by_file):
                yield budget.judge(device.name, None)
