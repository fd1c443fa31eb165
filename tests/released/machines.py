"""The machines that gpuview is run on. They take nothing from the environment of the tests."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.released import launcher
from tests.support.commands import Commands
from tests.support.nvml import Scenario

GOLDEN = Path(__file__).with_name("golden")
TIMEOUT_S = 60

SCHEDULER_COMMANDS = "squeue sinfo sacct scontrol qstat qhost qconf qrstat qacct".split()

# What a probe finds: a scenario of the NVML stand-in, and lines to add to it.
_STEADY = "util = 80", "temp = 60", "power = 250000"
PROBES = {
    "mig": ("mig-a100", *_STEADY),
    "lost": ("lost-gpu", "count = 4", "fan = 40", *_STEADY),
    "error": ("mismatch",),
}


class Done(NamedTuple):
    status: int
    out: str
    err: str


def _environment(folder):
    return {"PATH": str(folder / "bin"), "HOME": str(folder), "TZ": "UTC", "LANG": "C.UTF-8"}


def _failing(commands):
    for name in SCHEDULER_COMMANDS:
        commands.add(name, "echo out of order >&2; exit 1")


def _ssh(commands):
    """Each host is named after a recorded line, and stays connected as a probe does."""
    recorded = f'{shlex.quote(str(GOLDEN))}/"probe-$word.json"'
    commands.add("ssh", f"for word; do [ -f {recorded} ] && cat {recorded}; done; cat >/dev/null")


MACHINES = {
    "demo": lambda _: None,
    "nothing": lambda _: None,
    "slurm": Commands.replay_slurm,
    "sge": Commands.replay_sge,
    "failing": _failing,
    "ssh": _ssh,
}


class Machine:
    def __init__(self, name, folder, python=sys.executable):
        self._first = ["--demo"] if name == "demo" else []
        MACHINES[name](Commands(folder / "bin"))
        (folder / "libnvidia-ml.so.1").touch()  # does not load, and so hides a real driver
        self._launcher = subprocess.Popen(
            [python, "-I", launcher.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            env=_environment(folder) | {"LD_LIBRARY_PATH": str(folder)}, cwd=folder, text=True,
            start_new_session=True,
        )  # fmt: skip

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self._launcher.pid, signal.SIGKILL)
        self._launcher.communicate()

    def run(self, command, *more):
        arguments = [*self._first, *shlex.split(command), *more]
        print(json.dumps(arguments), file=self._launcher.stdin, flush=True)
        done = Done(*json.loads(_next_line(self._launcher)))
        assert "Traceback" not in done.err, done.err  # its status, 1, would pass for a source's
        return done


def _next_line(process):
    assert select.select([process.stdout], [], [], TIMEOUT_S)[0], "gpuview did not answer"
    return process.stdout.readline()


def probe_line(name, folder, library, python=sys.executable):
    """The first line of a probe in job 7's step, which ends well once its input is closed."""
    scenario = Scenario(folder / "scenario.txt")
    scenario.write(*PROBES[name])
    sleepers = [subprocess.Popen(["/bin/sleep", "600"]) for _ in range(3)]
    env = _environment(folder) | {
        "LD_LIBRARY_PATH": str(library),
        "FAKE_NVML_SCENARIO": str(scenario.path),
        "FAKE_NVML_PIDS": " ".join(str(child.pid) for child in sleepers),
        "SLURM_JOB_ID": "7",
        "SLURMD_NODENAME": "gpu01",
    }
    probe = subprocess.Popen(
        [python, "-I", "-m", "gpuview", "probe", "--only-on", "gpu01"],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True,
    )  # fmt: skip
    try:
        line = _next_line(probe)
        probe.communicate(timeout=TIMEOUT_S)
        assert probe.returncode == 0
        return line
    finally:
        for child in (probe, *sleepers):
            child.kill()
            child.wait()
