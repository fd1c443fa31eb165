"""gpuview and its peers in turn, on the same work."""

import os
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from tests.benchmarks.common import (
    Stopwatch,
    compare,
    compare_all,
    in_turn,
    peak_mb,
    show,
    side_by_side,
)
from tests.lab import support as labs
from tests.support.commands import eventually, is_gone

STEADY_S = 30


def commands(bench, arguments, peer, *peers_arguments):
    ours = {name: [gpuview, *arguments] for name, gpuview in bench.releases.items()}
    return ours | {peer: [str(bench.theirs / peer), *peers_arguments]}


def node(bench):
    """8 GPUs, 64 processes and no scheduler, against nvitop and an empty Textual app"""
    strace = shutil.which("strace")
    assert strace, "This benchmark needs strace."
    sleepers = [subprocess.Popen(["sleep", "3600"]) for _ in range(64)]
    _, env = bench.stand_in(child.pid for child in sleepers)
    env["PATH"] = str(bench.folder)

    def one_shot(argv):
        with Stopwatch(argv, env=env) as terminal:
            while terminal.process.poll() is None:
                terminal.read(0.001)
            took_ms = 1000 * (time.perf_counter() - terminal.started)
            terminal.read(0)
            assert terminal.process.returncode == 0 and b"H100" in terminal.output
            assert all(b"%d" % child.pid in terminal.output for child in sleepers)
            return took_ms

    def file_calls(argv):
        """Counts the system calls that name a file in the program's virtual environment."""
        trace = bench.folder / "trace"
        one_shot([strace, "-f", "-e", "trace=%file", "-o", trace, *argv])
        installation = f'"{Path(argv[0]).parents[1]}/'
        return sum(installation in line for line in trace.read_text().splitlines())

    def start(*awaited):
        def measure(argv):
            with Stopwatch(argv, env=env) as terminal:
                return 1000 * terminal.until(*awaited)

        return measure

    try:
        reports = commands(bench, ["gpus"], "nvitop", "-1")
        compare("one report", in_turn(one_shot, reports), "ms")
        compare("its file calls in the installation", in_turn(file_calls, reports, runs=1), "")
        apps = commands(bench, [], "nvitop", "--interval", "1")
        compare("start to GPUs on screen", in_turn(start("H100"), apps), "ms")
        compare("start to processes too", in_turn(start("H100", "sleep 3600"), apps), "ms")
        empty = [bench.ours / "python", Path(__file__).with_name("empty_app.py")]
        both = {"gpuview": apps["gpuview"], "an empty app": empty}
        compare("first full frame", in_turn(start("H100", "sleep 3600"), both), "ms")
        compare_all(side_by_side(partial(_at_rest_in_tmux, bench, env), apps, runs=5))
    finally:
        for child in sleepers:
            child.kill()
            child.wait()


def _at_rest_in_tmux(bench, env, argv):
    """Of the program itself, and of what it writes to its pane."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    socket, sent = folder / "tmux", folder / "sent"

    def tmux(*arguments):
        command = "tmux", "-u", "-S", socket, "-f", "/dev/null", *arguments
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    variables = (f"{name}={value}" for name, value in (env | {"LANG": "C.UTF-8"}).items())
    pid = tmux(
        "new", "-dPF", "#{pane_pid}", "-x160", "-y50", shutil.which("env"), *variables, *argv
    )
    try:
        # Not for the GPUs' names: nvitop drops them to make room for the processes.
        eventually(lambda: "sleep 3600" in tmux("capture-pane", "-p"))
        time.sleep(5)
        process = psutil.Process(int(pid))
        tmux("pipe-pane", f"cat > {sent}")
        before = sum(process.cpu_times()[:4])
        time.sleep(STEADY_S)
        return {
            ("steady CPU at 1 s", "% of a core"): 100
            * (sum(process.cpu_times()[:4]) - before)
            / STEADY_S,
            ("sent to the terminal", "kB/s"): sent.stat().st_size / STEADY_S / 1000,
            ("resident memory", "MB"): process.memory_info().rss / 2**20,
        }
    finally:
        tmux("kill-server")
        eventually(lambda: is_gone(int(pid)))


def lab(bench):
    """the Slurm lab as alice, against lazyslurm-py; then with 10,000 held jobs"""
    apps = commands(bench, ["--tab", "jobs"], "lazyslurm")
    env = {"HOME": "/home/alice", "USER": "alice", "LOGNAME": "alice"}
    (log := bench.folder / "calls").touch()
    log.chmod(0o666)
    for name in "squeue sinfo scontrol sacct sstat sprio sacctmgr qstat qhost qconf qrstat".split():
        (bench.folder / name).write_text(
            f'#!/bin/sh\necho {name} >> {log}\nexec {shutil.which(name)} "$@"\n'
        )
        (bench.folder / name).chmod(0o755)

    def first_jobs(argv):
        with Stopwatch(argv, env=env, **labs.as_user("alice")) as terminal:
            return 1000 * terminal.until("train-1gpu")

    def calls_a_minute(argv, initial="s"):
        counted = env | {"PATH": f"{bench.folder}:{os.environ['PATH']}"}
        with Stopwatch(argv, env=counted, **labs.as_user("alice")) as terminal:
            terminal.until("train-1gpu" if initial == "s" else "sge-node1")
            terminal.rest(10)
            log.write_text("")
            terminal.rest(60)
        return sum(name.startswith(initial) for name in log.read_text().split())

    def large_queue(argv):
        with Stopwatch(argv, env=env, **labs.as_user("alice")) as terminal:
            start_s = terminal.until("train-1gpu")
            terminal.rest(1)
            filter_ms = 1000 * terminal.until(" of 10,0", keys="m")
            return {
                ("10,000 held jobs: start", "s"): start_s,
                ("10,000 held jobs: filter", "ms"): filter_ms,
                ("10,000 held jobs: peak memory", "MB"): peak_mb(terminal.process.pid),
            }

    def report(argv):
        started = time.perf_counter()
        assert "train-1gpu" in labs.run("alice", *argv).stdout
        return 1000 * (time.perf_counter() - started)

    ours = apps["gpuview"][0]
    reports = {"gpuview": [ours, "why", "11"], "jobs -j": [ours, "jobs", "-j", "11"]}
    compare("why ID", in_turn(report, reports, runs=21), "ms")
    compare("start to first jobs on screen", in_turn(first_jobs, apps), "ms")
    compare("Slurm commands a minute, at rest", in_turn(calls_a_minute, apps, runs=1), "")
    show(
        "Grid Engine commands a minute, at rest",
        calls_a_minute([apps["gpuview"][0], "--tab", "hosts"], "q"),
        "",
    )

    submit = "seq 10000 | xargs -P4 -I{} sbatch -H -Q -J bench --gres=gpu:1 --wrap true"
    subprocess.run(submit, shell=True, check=True, stdout=subprocess.DEVNULL, **labs.as_user("bob"))
    try:
        del apps["lazyslurm"]
        compare_all(in_turn(large_queue, apps, runs=21))
    finally:
        labs.run("root", "scancel", "-n", "bench")
