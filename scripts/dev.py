"""Set up .venv in this checkout, then run something in it. It needs only Python itself.

python scripts/dev.py demo              export VeloxNet, with INT8, and benchmark the files
python scripts/dev.py test [ARGUMENT...]  ruff, mypy, import-linter, then pytest ARGUMENT...
python scripts/dev.py setup             only install, with the development tools
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin")


def run(program, *arguments):
    if status := subprocess.run([PROGRAMS / program, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def install(requirement):
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True)
    # uv unpacks PyTorch in seconds where pip takes minutes.
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    run("uv", "pip", "install", "--quiet", "--python", ENVIRONMENT, "--editable", requirement)


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("edgekit needs Python 3.11 or newer.")
    if task not in ("demo", "test", "setup"):
        sys.exit(__doc__)
    install("." if task == "demo" else ".[dev]")
    if task == "demo":
        run("edgekit", "export", "veloxnet", "--int8")
        run("edgekit", "bench", "--device", "cpu")
    elif task == "test":
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        run("lint-imports")
        run("pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
