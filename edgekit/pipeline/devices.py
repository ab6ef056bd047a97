"""Listing the devices that `bench` could use."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from edgekit.device_bench.adb import Adb
from edgekit.device_bench.addresses import parse_devices
from edgekit.device_bench.device import Device, DeviceError
from edgekit.device_bench.fleet import a_thread_each
from edgekit.device_bench.results import Machine


@dataclass(frozen=True)
class DeviceStatus:
    # What to give to --device.
    name: str
    ready: bool = False
    machine: Machine | None = None
    celsius: float | None = None
    # The runtime for each file format that it runs.
    runtimes: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def devices(
    addresses: Sequence[str] = (), *, python: str = "python3", timeout: float = 20.0
) -> list[DeviceStatus]:
    """The state of `addresses`, or else of this computer and of every phone that adb sees."""
    if not addresses:
        try:
            phones = [f"adb:{serial}" for serial in Adb(timeout).phones()]
        except DeviceError as error:
            return [*devices(["cpu"], timeout=timeout), DeviceStatus("adb", problems=[str(error)])]
        addresses = ["cpu", *(phones or ["adb"])]
    targets = parse_devices(addresses, python, None, timeout)
    with a_thread_each(targets) as pool:
        return list(pool.map(_status, targets))


def _status(device: Device) -> DeviceStatus:
    try:
        with closing(device):
            found = device.connect()
    except DeviceError as error:
        return DeviceStatus(device.name, problems=[str(error)])
    return DeviceStatus(
        name=device.name,
        ready=bool(found.runtimes),
        machine=found.machine,
        celsius=found.celsius,
        runtimes=found.runtimes,
        problems=list(found.missing.values()),
    )
