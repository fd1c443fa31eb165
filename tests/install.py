"""`make test-install`: each way to install works outside the checkout, with the given Python."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.terminal import Terminal

ROOT = Path(__file__).parent.parent


def lowest_versions():
    declared = (
        (ROOT / "pyproject.toml").read_text().partition("dependencies = [")[2].partition("\n]")[0]
    )
    return [f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)>=([\d.]+)', declared)]


def check(python, folder, *packages):
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True, cwd=folder)
    command = folder / "bin/gpuview"
    subprocess.run([command, "doctor"], check=True, stdout=subprocess.DEVNULL, cwd=folder)
    with Terminal([command, "--demo"], cwd=folder) as terminal:
        terminal.sees("idle 42m", "q quit")
        terminal.send("3u")
        terminal.sees("╭─ User")  # the stylesheet draws this border
    print(f"ok: {folder.name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        work, python = Path(name), sys.argv[1]
        subprocess.run(
            [sys.executable, "-m", "build", "-o", work, ROOT], check=True, stdout=subprocess.DEVNULL
        )
        check(python, work / "wheel", next(work.glob("*.whl")), *lowest_versions())
        check(python, work / "sdist", next(work.glob("*.tar.gz")))
        check(python, work / "git", f"git+{ROOT.as_uri()}")
