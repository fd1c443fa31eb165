"""Other environment modules, and gpuview as one of them."""

import re
import subprocess
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/install.md"


def other_module(folder):
    """Returns the variables of a module whose packages have the names of those gpuview needs."""
    folder.mkdir()
    for name in ("rich", "textual", "psutil", "sh", "argparse", "dataclasses"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('the other {name} was imported')")
    return {"PYTHONPATH": str(folder)}


def write_launcher(folder, prefix):
    """Runs the manual's recipe for the environment at `prefix`, and returns the launcher."""
    recipe = re.search(r"    mkdir -p /apps.*?\n\n", MANUAL.read_text(), re.DOTALL)[0]
    recipe = recipe.replace("/apps/gpuview/env", str(prefix)).replace("/apps/gpuview", str(folder))
    subprocess.run(["/bin/sh", "-ec", recipe], check=True, env={"PATH": "/usr/bin:/bin"})
    return folder / "bin/gpuview"
