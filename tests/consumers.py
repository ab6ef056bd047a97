"""Running a script inside another program that loads our files. See .ci/install-consumers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ENVIRONMENTS = Path(__file__).parents[1] / ".venv-consumers"
# MediaPipe's telemetry has no switch, so it gets no network.
OFFLINE = ["unshare", "--map-root-user", "--net"]


def run_in(consumer, script, *arguments, cwd=None):
    """What `script` prints when it runs in "mediapipe" or "tflite-runtime"."""
    environment = ENVIRONMENTS / consumer
    if not (environment / "installed").is_file():
        _lacking(f"needs {consumer}: run .ci/install-consumers")
    if not shutil.which("unshare") or subprocess.run([*OFFLINE, "true"]).returncode:
        _lacking("needs a network namespace")
    command = [*OFFLINE, environment / "bin" / "python", "-I", "-c", script, *arguments]
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def json_from(consumer, script, *arguments):
    return json.loads(run_in(consumer, script, *arguments))


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
