"""Limits, full disks, and services that hang."""

import json
import subprocess
import termios
import threading

import pytest

from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.sources.telemetry import gpudash
from tests.support.commands import GPUVIEW, gpuview
from tests.support.terminal import Terminal


def limited(limit, *arguments):
    return ["/bin/bash", "-c", f'ulimit {limit}; exec {GPUVIEW} "$@"', "-", *arguments]


def test_the_app_runs_in_500_mb_of_address_space(nvml, commands):
    nvml.write("h100x8", "0.util = 11")
    commands.replay_slurm()
    commands.replay_sge()
    with Terminal(limited("-v 500000")) as terminal:
        for key, shown in [("", "11%"), ("v", "For you"), ("3", "train-1gpu"), ("4", "sge-node1"), ("5a", "GPU-hours")]:  # fmt: skip
            terminal.send(key)
            terminal.sees(shown, without="limit on")
        terminal.send("q")
        assert terminal.wait() == 0


@pytest.mark.parametrize("limit", ["-v 40000", "-v 60000", "-n 6", "-n 12", "-n 16"])
def test_a_limit_that_is_too_low_is_named(commands, limit):
    commands.replay_slurm()
    with Terminal(limited(limit, "--tab", "jobs"), size=(160, 40)) as terminal:
        terminal.until(lambda: f"is too low (ulimit {limit}" in " ".join(terminal.text.split()))
        terminal.send("q")
        terminal.wait()
        assert b"a bug in" not in terminal.output and b"Traceback" not in terminal.output
        assert termios.tcgetattr(terminal.slave) == terminal.settings_before


@pytest.mark.parametrize("command", ["jobs --csv", "jobs", "config", "--version"])
def test_a_full_disk(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [GPUVIEW, "--demo", *command.split()], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (
        1,
        b"gpuview: cannot write the output: No space left on device\n",
    )


@pytest.mark.parametrize("report", ["gpus", "procs"])
def test_a_hung_controller_does_not_hold_up_this_nodes_figures(nvml, commands, spawn, report):
    nvml.write("h100x8", f"0.proc = {spawn().pid} mem=9")
    for name in ("squeue", "sinfo", "scontrol"):
        commands.add(name, "sleep 600")
    done = gpuview(report, "--json")
    document = json.loads(done.stdout)
    assert document["rows"] and document["sources"]["slurm"]["error"].startswith("no answer for")
    assert done.returncode == 0 and "the jobs on these GPUs are unknown" in done.stderr


def test_a_hung_gpudash_folder_is_a_failure(monkeypatch, tmp_path):
    gate = threading.Event()
    monkeypatch.setattr(gpudash, "_read_columns", lambda _: gate.wait())
    monkeypatch.setattr(gpudash, "FILES_TIMEOUT_S", 0.05)
    try:
        for _ in range(2):
            with pytest.raises(SourceError, match="no answer in"):
                gpudash.read_gpudash(Settings(gpudash=str(tmp_path)))
    finally:
        gate.set()
