"""gpuview runs on its own packages, and the programs that it starts get the user's variables."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import gpuview as package
from tests.support.commands import GPUVIEW, gpuview
from tests.support.modules import other_module, write_launcher
from tests.support.terminal import Terminal

COLOURED = "--demo", "limits", "--color", "always"  # rich draws the colours


@pytest.fixture
def variables(tmp_path):
    return other_module(tmp_path / "other")


@pytest.fixture
def launcher(tmp_path):
    return write_launcher(tmp_path / "module", sys.prefix)


def output(*argv, env):
    return subprocess.check_output(argv, env=os.environ | env, text=True, cwd="/")


@pytest.mark.parametrize("own", [None, "purelib", "stdlib"])
def test_pythonpath_is_not_used_even_if_it_also_names_an_own_folder(variables, own):
    path = variables["PYTHONPATH"] + "/" + (f":{sysconfig.get_path(own)}" if own else "")
    assert output(GPUVIEW, *COLOURED, env={"PYTHONPATH": path}) == gpuview(*COLOURED).stdout != ""


def test_it_runs_where_only_pythonpath_leads_to_it(tmp_path):
    shutil.copytree(Path(package.__file__).parent, tmp_path / "target/gpuview")
    (tmp_path / "rest").symlink_to(sysconfig.get_path("purelib"))
    env = {"PYTHONPATH": f"{tmp_path}/target:{tmp_path}/rest"}
    assert "fair share" in output(sys.executable, "-S", "-m", "gpuview", *COLOURED, env=env)


def test_the_launcher_ignores_pythonhome_and_passes_it_on(launcher, variables):
    variables["PYTHONHOME"] = variables["PYTHONPATH"]
    assert "fair share" in output(launcher, *COLOURED, env=variables)
    given = output(launcher, "record", "--", "env", env=variables).splitlines()
    passed = dict(line.partition("=")[::2] for line in given)
    assert passed["PYTHONHOME"] == variables["PYTHONHOME"]
    assert passed["PYTHONPATH"].split(":")[1:] == [variables["PYTHONPATH"]]


def test_the_app_fits_its_terminal_and_its_children_get_the_variables(
    variables, commands, tmp_path
):
    seen = tmp_path / "seen"
    commands.add("squeue", f"env > {seen}.$$ && mv {seen}.$$ {seen}")
    variables |= {"COLUMNS": "200", "LINES": "60"}
    with Terminal([GPUVIEW, "--tab", "jobs"], env=variables) as terminal:
        terminal.until(seen.exists)
    passed = seen.read_text().splitlines()
    assert {f"{name}={value}" for name, value in variables.items()} <= set(passed)
    assert "TEXTUAL_FPS=240" not in passed
    with Terminal([GPUVIEW, "--demo"], (80, 24), env=variables) as terminal:
        lines = terminal.sees("Node GPUs", "idle 42m", "q quit").splitlines()
    assert "Node GPUs" in lines[0] and "q quit" in lines[-1]
