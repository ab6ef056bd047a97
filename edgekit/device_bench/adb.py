"""The adb client: finding phones, and commands whose failure cannot pass for success."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from edgekit.device_bench.device import DeviceError, JobError

# adb can exit 0 when the phone goes away, so every command ends by printing this and its status.
MARKER = "@edgekit-status="
GRACE_SECONDS = 3
STATES = {
    "unauthorized": "It has not authorised this computer. Unlock it and allow USB debugging.",
    "authorizing": "It has not authorised this computer. Unlock it and allow USB debugging.",
    "offline": "It is offline. Plug it in again, or run `adb kill-server`.",
    "no permissions": "This user may not open its USB port. Add Android's udev rules.",
}
GONE = "The connection to it was lost. Check the cable, and that the phone is on."


def state_problem(state: str) -> str | None:
    """Why a phone in this state of `adb devices` cannot be used."""
    if state == "device":
        return None
    return STATES.get(state.split(" (")[0], f"It is in {state} mode. Start Android.")


class Adb:
    def __init__(self, timeout: float) -> None:
        self.serial = ""
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def phones(self) -> dict[str, str]:
        """The state of each phone, by serial."""
        status, text = self._run("devices")
        if status:
            raise DeviceError(f"adb failed: {text.strip()[-200:]}. Try `adb kill-server`.")
        return dict(line.split("\t", 1) for line in text.splitlines() if "\t" in line)

    def choose(self, serial: str) -> None:
        phones = self.phones()
        serial = serial or os.environ.get("ANDROID_SERIAL", "")
        if not phones:
            raise DeviceError("No phone is connected. Plug one in, and turn on USB debugging.")
        if serial not in phones and (serial or len(phones) > 1):
            cause = (
                f"No phone has the serial {serial}" if serial else "Several phones are connected"
            )
            choices = ", ".join(f"--device adb:{name}" for name in phones)
            raise DeviceError(f"{cause}. Choose from: {choices}")
        self.serial = serial or next(iter(phones))
        if problem := state_problem(phones[self.serial]):
            raise DeviceError(problem)

    def shell(self, script: str, seconds: float = 0) -> tuple[int, str]:
        """The status and output of `script`, which may take `seconds` beyond the time limit."""
        command = f"exec 2>&1; {script}; echo {MARKER}$?"
        _, text = self._run("-s", self.serial, "shell", command, seconds=seconds)
        ending = re.search(rf"{MARKER}(\d+)\s*\Z", text)
        if not ending:
            raise DeviceError(GONE)
        return int(ending[1]), text[: ending.start()]

    def push(self, file: Path, target: str) -> None:
        # Allows for a slow wireless link of 1 MB/s.
        seconds = file.stat().st_size / 1e6
        _, text = self._run(
            "-s", self.serial, "push", os.path.abspath(file), target, seconds=seconds
        )
        if self.shell(f"wc -c < {target}")[1].strip() != str(file.stat().st_size):
            self.shell(f"rm -f {target}")
            cause = re.search(r"remote (.*)", text)
            raise JobError(
                f"The phone could not store it{f': {cause[1]}' if cause else ''}. "
                "Free some of its space."
            )

    def interrupt(self) -> None:
        if self._process:
            self._process.kill()

    def remove(self, folder: str) -> None:
        """Try briefly, since the phone may be what failed."""
        self._timeout = 0
        with suppress(DeviceError):
            self.shell(f"rm -rf {folder}")

    def _run(self, *arguments: str, seconds: float = 0) -> tuple[int, str]:
        program = shutil.which("adb")
        if not program:
            raise DeviceError("There is no adb on this computer. Install Android's platform tools.")
        self._process = process = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        with process:
            try:
                output, _ = process.communicate(timeout=self._timeout + seconds + GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                raise DeviceError(
                    f"It has not answered for {self._timeout:g} s. Check the cable and the phone, "
                    "or raise --timeout."
                ) from None
            finally:
                process.kill()
        return process.returncode, output.decode(errors="replace").replace("\r", "")
