"""Runs gpuview on a case: a small situation that `fake_slurm` and the NVML stand-in play out."""

import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.commands import Commands, gpuview

FAKE_SLURM = Path(__file__).with_name("fake_slurm.py")
SLURM = "squeue", "sinfo", "scontrol", "sacct", "sacctmgr"


class Report(NamedTuple):
    status: int
    document: dict
    stderr: str

    @property
    def rows(self):
        return self.document["rows"]

    def figures(self, *keys):
        return [tuple(row[key] for key in keys) for row in self.rows]


class Case:
    def __init__(self, commands: Commands, **case):
        (path := commands.folder / "case.json").write_text(json.dumps(case))
        names = {words.split()[0] for words in case.get("canned", {})}
        for name in names.union(SLURM if case.keys() & {"jobs", "nodes", "runs"} else ()):
            commands.add(name, f'exec {sys.executable} -SI {FAKE_SLURM} {path} {name} "$@"')
        self._env = os.environ | {"FAKE_SLURM_NOW": str(int(time.time()))}

    def text(self, command):
        return gpuview(*shlex.split(command), env=self._env)

    def report(self, command):
        done = self.text(f"{command} --json")
        assert "Traceback" not in done.stderr and "a bug" not in done.stderr, done.stderr
        return Report(done.returncode, json.loads(done.stdout), done.stderr)
