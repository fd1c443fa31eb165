import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support import captures

GPUVIEW = str(Path(sys.executable).with_name("gpuview"))


class Commands:
    """Shell scripts that stand in for a scheduler's commands, and note each call."""

    def __init__(self, folder):
        self.folder = folder
        self._log = folder / "calls.log"
        folder.mkdir()
        self._log.touch()

    def add(self, name, script):
        note = f'echo {name} "$@" >> {shlex.quote(str(self._log))}'
        draft = self.folder / "draft"
        draft.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{note}\n{script}\n")
        draft.chmod(0o755)
        draft.replace(self.folder / name)

    def calls(self):
        return self._log.read_text().splitlines()

    def replay_slurm(self, version="24.11"):
        for name in ("squeue", "sinfo", "sacct", "scontrol"):
            self.add(name, f'exec {sys.executable} -SI {captures.__file__} {version} {name} "$@"')

    def replay_sge(self, **other_files):
        files = {
            "hosts": "qhost-F-q-j.xml", "jobs": "qstat-f.xml", "details": "qstat-j.xml",
            "complexes": "qconf-sc.txt", "capacities": "qconf-se.txt", "history": "qacct-j.txt",
            "reservations": "qrstat.xml", "granted": "qrstat-ar.xml",
        } | other_files  # fmt: skip
        cat = {key: f"cat {captures.SGE / name}" for key, name in files.items()}
        self.add("qhost", cat["hosts"])
        self.add("qacct", cat["history"])
        self.add("qconf", f'case "$1" in -sc) {cat["complexes"]};; *) {cat["capacities"]};; esac')
        self.add("qrstat", f'case "$2" in -ar) {cat["granted"]};; *) {cat["reservations"]};; esac')
        listing = f"*-j*) {cat['details']};; *) {cat['jobs']};;"
        self.add("qstat", f'case "$*" in -help) echo SGE 8.1.9;; {listing} esac')


def gpuview(*arguments, **options):
    return subprocess.run(
        [GPUVIEW, *arguments], capture_output=True, text=True, timeout=90, **options
    )


def rows(*arguments):
    done = gpuview(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"]


def by(key, records):
    records = list(records)
    found = {record[key]: record for record in records}
    assert len(found) == len(records), f"'{key}' repeats"
    return found


def eventually(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
