import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import edgekit
from tests.made_up_scenes import write_coco, write_photos

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has a core. PyTorch's threads would spin against those of the others.
    os.environ["OMP_NUM_THREADS"] = "1"

# A job started in the background ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """Reference data that may lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture
def cli(tmp_path):
    """Run the real command in the test's own folder, and hold it to an exit status."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "edgekit", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Made-up photos of two kinds of object, with COCO annotations and no splits."""
    root = tmp_path_factory.mktemp("scenes")
    write_coco(root, write_photos(root / "images", 60))
    return root


@pytest.fixture(scope="session")
def detector(scenes, tmp_path_factory):
    """The result of fine-tuning FMCSNet on `scenes`."""
    out = tmp_path_factory.mktemp("detector")
    return edgekit.train("fmcsnet", scenes, out=out, size=96, epochs=25, batch_size=8)
