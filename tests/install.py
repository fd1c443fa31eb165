"""`make test-install`: each way in docs/install.md works outside the checkout, with the given Python."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.modules import other_module, write_launcher
from tests.support.terminal import Terminal

ROOT = Path(__file__).parent.parent


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def lowest_versions():
    declared = (
        (ROOT / "pyproject.toml").read_text().partition("dependencies = [")[2].partition("\n]")[0]
    )
    return [f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)>=([\d.]+)', declared)]


def from_wheels(work, python):
    """With the lowest version of each dependency, and with no index."""
    run(python, "-m", "venv", prefix := work / "venv")
    run(
        prefix / "bin/pip",
        "wheel",
        "-q",
        "-w",
        work / "wheels",
        *work.glob("*.whl"),
        *lowest_versions(),
    )
    run(prefix / "bin/pip", "install", "--no-index", "--find-links", work / "wheels", "gpuview-tui")
    return prefix


def with_uv(work, python):
    run(python, "-m", "venv", work / "uv")
    run(work / "uv/bin/pip", "install", "uv")
    env = os.environ | {"UV_TOOL_DIR": str(work / "tools"), "UV_TOOL_BIN_DIR": str(work / "bin")}
    run(work / "uv/bin/uv", "tool", "install", "-q", "--python", python, *work.glob("*.tar.gz"), env=env)  # fmt: skip
    assert (work / "bin/gpuview").exists()
    return work / "tools/gpuview-tui"


def with_conda(work, _python):
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    assert conda, "this needs micromamba, mamba or conda"
    run(conda, "create", "-qy", "-p", prefix := work / "conda", "-c", "conda-forge", "python=3.12", "pip")  # fmt: skip
    run(prefix / "bin/pip", "install", f"git+{ROOT.as_uri()}")
    return prefix


def check(prefix):
    command, variables = prefix / "bin/gpuview", other_module(prefix / "other")
    run(command, "doctor", cwd=prefix, env=os.environ | variables)
    with Terminal([command, "--demo"], cwd=prefix, env=variables) as terminal:
        terminal.sees("idle 42m", "q quit")
        terminal.send("3u")
        terminal.sees("╭─ User")  # the stylesheet draws this border
    (prefix / "etc").mkdir(exist_ok=True)
    (prefix / "etc/gpuview.toml").write_text("idle_after_s = 77")
    assert "\nidle_after_s = 77" in run(command, "config")
    launcher = write_launcher(prefix / "module", prefix)
    env = os.environ | variables | {"PYTHONHOME": str(prefix / "other")}
    assert "\nidle_after_s = 77" in run(launcher, "config", env=env)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        run(sys.executable, "-m", "build", "-o", name, ROOT)
        for install in (from_wheels, with_uv, with_conda):
            check(install(Path(name), sys.argv[1]))
            print(f"ok: {install.__name__}")
