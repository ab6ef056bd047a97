"""A Linux board, reached through the system's own ssh so that its keys and settings apply."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from edgekit.device_bench.agent import Message
from edgekit.device_bench.device import DeviceError
from edgekit.device_bench.link import BOOTSTRAP, LinkClosed
from edgekit.device_bench.local import LocalDevice
from edgekit.errors import InputError

CONNECT_SECONDS = 10
SSH_FAILED = 255
NOT_EXECUTABLE = (126, 127)


class SshDevice(LocalDevice):
    def __init__(self, address: str, python: str, timeout: float) -> None:
        super().__init__(timeout)
        self.name = address
        self._destination = _destination(address)
        # A remote command starts in the home folder, and quoting would keep "~" from expanding.
        self.python = "." + python[1:] if python.startswith("~/") else python
        self._has_answered = False

    def command(self) -> list[str]:
        ssh = shutil.which("ssh")
        if not ssh:
            raise DeviceError("There is no ssh on this computer. Install the OpenSSH client.")
        options = [f"-oConnectTimeout={CONNECT_SECONDS}", "-oRemoteCommand=none"]
        if not (sys.stdin and sys.stdin.isatty()):
            options.append("-oBatchMode=yes")
        remote = "exec " + shlex.join([self.python, "-c", BOOTSTRAP])
        return [ssh, "-T", *options, *self._destination, remote]

    def deliver(self, file: Path, companions: tuple[str, ...] = ()) -> str:
        folder = self.new_folder()
        for name in companions:
            with (file.parent / name).open("rb") as content:
                self.upload(f"{folder}/{name}", content)
        with file.open("rb") as content:
            return self.upload(f"{folder}/sent{file.suffix.lower()}", content)

    def ask(self, action: str, **arguments: Any) -> Message:
        with self._explaining():
            reply = super().ask(action, **arguments)
        self._has_answered = True
        return reply

    def upload(self, name: str, content: IO[bytes]) -> str:
        with self._explaining():
            return super().upload(name, content)

    def _install_hint(self, packages: str) -> str:
        if "/" in self.python:
            return f"On the board, run: {shlex.quote(self.python)} -m pip install {packages}"
        # Raspberry Pi OS and Debian refuse pip outside a virtual environment.
        return (
            f"On the board, run: python3 -m venv edge && edge/bin/pip install {packages}\n"
            "Then add --python edge/bin/python here."
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except LinkClosed as closed:
            said = f" ({closed.complaint.rstrip('.')})" if closed.complaint else ""
            if self._has_answered:
                message = f"The connection was lost{said}. Check the board's power and network."
            elif closed.status == SSH_FAILED:
                login = " ".join(part for part in self._destination if part != "--")
                message = f"ssh could not log in{said}. Check that `ssh {login}` works."
            elif closed.status in NOT_EXECUTABLE:
                message = (
                    f"It has no {self.python}. Install Python there (sudo apt install python3), "
                    "or name the board's own with --python."
                )
            else:
                message = f"Its Python did not start{said}. Name 3.9 or newer with --python."
            raise DeviceError(message) from closed


def _destination(address: str) -> list[str]:
    """ssh's arguments for ssh://[USER@]HOST[:PORT]."""
    try:
        parts = urlsplit(address)
        port, password = parts.port, parts.password
    except ValueError as error:
        raise InputError(f"--device {address} is not ssh://USER@HOST[:PORT]: {error}.") from error
    if password is not None:
        raise InputError("Leave the password out of --device. ssh asks for it, or uses your key.")
    login = parts.netloc.removesuffix(f":{port}").replace("[", "").replace("]", "")
    if not parts.hostname or parts.path.strip("/") or unquote(login).startswith("-"):
        raise InputError(f"--device {address} is not of the form ssh://USER@HOST[:PORT].")
    return [*(["-p", str(port)] if port else []), "--", unquote(login)]
