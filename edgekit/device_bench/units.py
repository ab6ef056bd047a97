"""Quantities as people write and read them."""

import re
from collections.abc import Mapping

from edgekit.errors import InputError

MILLISECONDS = {"us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
SECONDS = {"": 1.0, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
COUNTS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
BYTES = {f"{prefix}b": scale for prefix, scale in COUNTS.items()}
BYTES |= {"kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30}
# A comma may only group thousands: "1,5" could mean 1.5 or 15.
QUANTITY = re.compile(r"((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?(?:e\d{1,2})?|\.\d+)\s*(\D*)")


def parse_quantity(text: str, units: Mapping[str, float], option: str, example: str) -> float:
    match = QUANTITY.fullmatch(text.strip().lower().replace("_", ""))
    if not match or match[2] not in units:
        raise InputError(f"{option} cannot be {text!r}. Write it like {example}.")
    return float(match[1].replace(",", "")) * units[match[2]]


def figure(value: float | None) -> str:
    """Three digits, which is all that a measurement is good for."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def megabytes(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value / 1e6:.3f}" if value < 1e6 else figure(value / 1e6)
