"""Command prefixes that run Python on an emulated CPU. They show correctness, never speed."""

import os
import shutil
import sys
from pathlib import Path

import pytest

# Where .ci/install-devices unpacks what it does not install.
TOOLS = Path(os.environ.get("EDGEKIT_TEST_TOOLS", "/opt/edgekit-test-tools"))
SYSROOT = TOOLS / "aarch64"


def require(condition, what):
    """Skip the test without `what`, except in CI, which must skip nothing."""
    if not condition:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {what}; run .ci/install-devices")


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    require(path, name)
    return path


def aarch64_python(cpu="cortex-a72"):
    """Python 3.11 with numpy, ai-edge-litert and onnxruntime, and nothing else: not edgekit.

    cortex-a72 is the Raspberry Pi 4's core, and cortex-a76 the Pi 5's.
    """
    require((SYSROOT / "ready").exists(), "an aarch64 sysroot")
    python = SYSROOT / "usr/bin/python3"
    return [program("qemu-aarch64"), "-cpu", cpu, "-L", str(SYSROOT), str(python)]


def x86_64_python(cpu="Haswell"):
    """This very Python, by default on a CPU without VNNI."""
    return [program("qemu-x86_64"), "-cpu", cpu, sys.executable]
