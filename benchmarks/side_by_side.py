"""What the comparisons with peers share: their environment, and timing files in turns."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

from edgekit.runtimes.session import open_session
from edgekit.runtimes.timing import median_latencies

HERE = Path(__file__).parent
WORK = HERE / "work"
SHARED = HERE.parents[1] / "shared"
PEER_PACKAGES = ["litert-torch==0.10.*", "ai-edge-quantizer==0.10.*", "nncf", "onnxruntime"]
PEER_PACKAGES += ["onnx", "onnxscript", "timm", "safetensors"]


def build_peer_files(python, mode, folder, sources):
    """litert-torch pins an older LiteRT, so the peers get an environment of their own."""
    if python is None:
        python = WORK / "peers-venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        if not python.parent.exists():
            venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
    # NNCF sends no telemetry when it believes that it runs in CI.
    variables = {"PYTHONPATH": str(HERE.parent), "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}
    with (folder / "peers.log").open("a") as log:
        command = [python, HERE / "peer_files.py", mode, folder, *sources]
        subprocess.run(command, env=os.environ | variables, stdout=log, stderr=log, check=True)


def latencies(paths, threads=1, seconds_each=1.0):
    sessions = [open_session(path, threads) for path in paths]
    rng = np.random.default_rng(0)
    feeds = [
        [
            (rng.random(i.shape) * (1 if i.dtype == "float32" else 127)).astype(i.dtype)
            for i in s.inputs
        ]
        for s in sessions
    ]
    return median_latencies(
        list(zip(sessions, feeds, strict=True)), seconds_each, 0.03 * (threads > 1)
    )
