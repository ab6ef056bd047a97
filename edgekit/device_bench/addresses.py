"""From the text of a --device option to a device."""

from collections.abc import Sequence
from pathlib import Path

from edgekit.device_bench.android import AndroidDevice
from edgekit.device_bench.device import Device
from edgekit.device_bench.local import LocalDevice
from edgekit.device_bench.ssh import SshDevice
from edgekit.errors import InputError

MAX_TIMEOUT_SECONDS = 86_400


def parse_devices(
    addresses: Sequence[str], python: str, benchmark_model: Path | None, timeout: float
) -> list[Device]:
    """Nothing is contacted yet."""
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise InputError(f"--timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS} seconds.")
    if benchmark_model and not benchmark_model.is_file():
        raise InputError(f"There is no benchmark_model at {benchmark_model}. Check the path.")
    devices: dict[str, Device] = {}
    for address in map(str.strip, addresses):
        scheme, _, rest = address.partition(":")
        device: Device
        if address.lower() == "cpu":
            device = LocalDevice(timeout)
        elif scheme.lower() == "ssh" and rest.startswith("//"):
            device = SshDevice(address, python, timeout)
        elif scheme.lower() == "adb":
            device = AndroidDevice(rest.removeprefix("//"), benchmark_model, timeout)
        else:
            raise InputError(
                f"{address!r} is not a device. Use cpu, ssh://USER@HOST[:PORT] or adb[:SERIAL]."
            )
        devices[device.name] = device
    return list(devices.values())
