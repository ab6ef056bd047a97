"""The host's end of the agent: a child process that answers requests within a time limit."""

import base64
import json
import os
import queue
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from edgekit.device_bench import agent
from edgekit.device_bench.agent import Message
from edgekit.device_bench.device import DeviceError
from edgekit.noise import VERBOSE_VARIABLE
from edgekit.progress import note

# Runs the source on the first line of stdin. Files in the working folder must not shadow modules.
BOOTSTRAP = (
    "import sys;sys.path[:]=filter(None,sys.path);"
    "import json;exec(json.loads(sys.stdin.buffer.readline()))"
)
CHUNK_BYTES = 1 << 20
# The agent gives up on a worker first, which spares the other files.
GRACE_SECONDS = 3


class LinkClosed(DeviceError):
    def __init__(self, status: int, complaint: str) -> None:
        super().__init__(f"The measuring process ended with status {status}. {complaint}".strip())
        self.status, self.complaint = status, complaint


class Link:
    def __init__(self, command: list[str], timeout: float) -> None:
        self._timeout = timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        self._requests: queue.Queue[Any] = queue.Queue()
        self._replies: queue.Queue[Message | None] = queue.Queue()
        # A device that stops reading must not block the caller, so writing has a thread too.
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, daemon=True).start()

    def greet(self, python: str) -> None:
        """Start the agent, which will start its workers with `python`."""
        source = Path(agent.__file__).read_text(encoding="utf-8")
        self._requests.put(source)
        worker = [python, "-c", BOOTSTRAP]
        self._requests.put({"command": worker, "source": source, "patience": self._timeout})

    def ask(self, action: str, **arguments: Any) -> Message:
        self._requests.put({"do": action, **arguments})
        try:
            reply = self._replies.get(timeout=self._timeout + GRACE_SECONDS)
        except queue.Empty:
            self._process.kill()
            raise DeviceError(
                f"It has not answered for {self._timeout:g} s. Check its power and its "
                "connection, or raise --timeout."
            ) from None
        if reply is None:
            self._end()
            lines = self._read_log().splitlines()
            raise LinkClosed(self._process.returncode, lines[-1][:300] if lines else "")
        return reply

    def upload(self, name: str, content: IO[bytes]) -> Message:
        """Store `content` in the agent's folder. The reply holds its "path", or an "error"."""
        while True:
            chunk = content.read(CHUNK_BYTES)
            reply = self.ask("append", name=name, content=base64.b64encode(chunk).decode())
            if "error" in reply or len(chunk) < CHUNK_BYTES:
                return reply

    def hang_up(self) -> None:
        """The agent takes the end of its input as the sign to clean up and leave."""
        self._requests.put(None)
        self._replies.put(None)

    def close(self) -> None:
        self._end()
        if os.environ.get(VERBOSE_VARIABLE):
            note(self._read_log())
        self._log.close()

    def _end(self) -> None:
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        self._process.kill()
        self._process.wait()

    def _read_log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as stream:
            for request in iter(self._requests.get, None):
                stream.write(json.dumps(request).encode() + b"\n")
                stream.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            agent.pump(stream, self._replies)
