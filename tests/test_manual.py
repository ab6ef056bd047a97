"""The manual's `sh` and `python` blocks, run in order on made-up data. `text` blocks are not."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import onnx
import pytest

from edgekit.cli.main import build_app
from tests.consumers import run_in
from tests.made_up_photos import TINTS, write_classes

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A Python block that starts with a file's name is that file.
FILE = re.compile(r"# (\w+\.py)\n")
# Later options win, so these only shorten the work.
HASTE = {
    "train": ["--epochs", "1", "--size", "32"],
    "bench": ["--seconds", "0.1"],
}
# What the pages say that their commands leave behind. Those on bench and devices need hardware.
PAGES = {
    "classification.md": ["runs/veloxnet/curves.png", "exports/veloxnet-int8.tflite", "bench.html"],
    "detection.md": ["predictions/photo.json", "exports/fmcsnet-int8.onnx", "exports/maps.tflite"],
    "training.md": ["runs/aider/best.safetensors", "reports/veloxnet-confusion.png"],
    "sources.md": ["exports/mine.tflite", "exports/mine.onnx", "predictions/photo-features.png"],
    "export.md inspect.md": ["exports/veloxnet-int8.onnx", "exports/resnet.tflite"],
}


@pytest.fixture
def home(tmp_path, monkeypatch, scenes):
    """A folder with the inputs that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    photos = write_classes(tmp_path / "photos", 14)
    shutil.copytree(photos, "aider")
    shutil.copytree(scenes, "annotated")
    shutil.copy(photos / "sky" / "0-0.png", "photo.jpg")
    rows = (f"{path.relative_to(photos)},{path.parent.name}\n" for path in photos.glob("*/*"))
    Path("aider-split.csv").write_text("path,label\n" + "".join(rows), "utf-8")
    Path("labels.txt").write_text("\n".join(TINTS), "utf-8")
    foreign = "g (float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Relu(x) }"
    header = '<ir_version: 9, opset_import: ["" : 20]> '
    onnx.save(onnx.parser.parse_model(header + foreign), "someone-elses.onnx")
    yield tmp_path
    sys.modules.pop("net", None)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "edgekit"
        build_app()(arguments + HASTE.get(arguments[0], []), standalone_mode=False)


def run_python(block):
    if file := FILE.match(block):
        Path(file[1]).write_text(block, "utf-8")
    elif "import mediapipe" in block:
        assert run_in("mediapipe", block).rsplit(maxsplit=1)[0] in TINTS
    else:
        exec(block, {})


@pytest.mark.parametrize("page", PAGES)
def test_the_pages_commands_run(page, home):
    pytest.importorskip("timm")
    text = "".join((DOCS / name).read_text("utf-8") for name in page.split())
    for language, block in BLOCK.findall(text):
        (run_commands if language == "sh" else run_python)(block)
    assert [name for name in PAGES[page] if not (home / name).is_file()] == []
