"""What the board and the phone rigs share."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

QUICK = ("--seconds", "0.05")
AWKWARD_NAME = """=1+1 it's "<b>é $(touch pwned) `id`|;"""


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return result


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def processes_with(setting):
    """The living processes whose environment holds `setting`, by id, with their command lines."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if setting.encode() in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


class Run:
    """`edgekit ... --json`, left running so that a test can break something meanwhile."""

    def __init__(self, arguments, folder, environment, prefix=()):
        command = [*prefix, sys.executable, "-m", "edgekit", *map(str, arguments), "--json"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )

    def finish(self, status=0):
        """The JSON document, if it printed one, and stderr."""
        try:
            out, err = self.process.communicate(timeout=300)
        finally:
            self.process.kill()
        assert self.process.returncode == status, err
        assert "Traceback" not in err
        return json.loads(out) if out else None, err
