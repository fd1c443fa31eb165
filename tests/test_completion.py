"""Each shell completes at a real prompt."""

import shutil

import pytest

from tests.support.commands import GPUVIEW, gpuview
from tests.support.terminal import Terminal

STARTS = {
    "bash": (["--norc", "-i"], "source _gpuview"),
    "zsh": (["-f", "-i"], "fpath=($PWD $fpath); autoload -U compinit; compinit -u -D"),
    "tcsh": (["-f", "-i"], "source _gpuview"),
}


@pytest.mark.parametrize("shell", STARTS)
def test_options_and_my_job_ids(shell, commands, tmp_path):
    if not (path := shutil.which(shell, path="/usr/bin")):
        pytest.skip(f"{shell} is not installed")
    commands.add("gpuview", f'exec {GPUVIEW} --demo "$@"')
    (tmp_path / "_gpuview").write_text(script := gpuview("completion", shell).stdout)
    assert "probe" not in script
    options, load = STARTS[shell]
    env = {"PATH": f"{commands.folder}:/usr/bin:/bin", "HOME": str(tmp_path)}
    with Terminal([path, *options], size=(200, 24), env=env, cwd=tmp_path) as terminal:
        terminal.send(f"{load}; echo load''ed\n")
        terminal.sees("loaded")
        for typed, completed in [
            ("gpus --colu", "gpus --columns"),
            *((f"{name} 39900_23", f"{name} 39900_23 x") for name in ("why", "log", "wait")),
        ]:
            terminal.send(f"\x15gpuview {typed}\tx")
            terminal.sees(completed, timeout=20)
        terminal.process.kill()
