"""Large clusters, through the real runner and parsers, on generated output."""

import getpass
import json
import os
import subprocess
import time
from functools import partial
from itertools import takewhile
from pathlib import Path
from statistics import median

from tests.benchmarks import generated
from tests.benchmarks.common import (
    Stopwatch,
    compare_all,
    in_turn,
    p95,
    peak_mb,
    run_report,
    show,
    show_spread,
)
from tests.support import endless_sacct
from tests.support.commands import Commands
from tests.support.prometheus import Backfill, prometheus

APP_RUNS = 9


def load(bench, table, rows, *prometheus_url, paths=None, slots=0):
    """From the first command or query to the joined rows, which must all have their figures.

    It uses gpuview's modules, so each release runs the script of its own checkout.
    """

    def measure(name):
        python = Path(bench.releases[name]).with_name("python")
        script = bench.checkouts[name] / "tests/benchmarks/load.py"
        env = os.environ | {"PATH": str(paths[name] if paths else bench.folder)}
        output = subprocess.check_output([python, script, table, *prometheus_url], env=env)
        seconds, peak, counts = json.loads(output)
        assert counts == [rows, slots], (name, counts)
        return {("read, parse and join", "s"): seconds, ("peak memory", "MB"): peak}

    compare_all(in_turn(measure, {name: name for name in bench.checkouts}, runs=11))


def queue(bench):
    """the Slurm Jobs tab with 10,000 and with 100,000 jobs, on a node for every 50"""
    for count in (10_000, 100_000):
        apps = {}
        for name, gpuview in bench.releases.items():
            commands = Commands(bench.folder / f"{count}-{len(apps)}")
            generated.slurm(commands, count, getpass.getuser(), gpuview=gpuview)
            generated.check_slurm(commands, count, gpuview=gpuview)
            apps[name] = [gpuview, "--tab", "jobs"], {"PATH": str(commands.folder)}
        print(f"  {count:,} jobs")
        compare_all(in_turn(partial(_use_the_queue, count), apps, APP_RUNS))


def _use_the_queue(count, app):
    argv, env = app
    with Stopwatch(argv, env=env) as terminal:
        start_s = terminal.until("run1000000x")
        rows = iter(range(1_000_001, 2_000_000))

        def moves(count):
            for _ in range(count):
                terminal.rest(0.03)
                yield 1000 * terminal.until(f"run{next(rows)}x", keys="j")

        terminal.settle()
        at_rest = list(moves(100))
        terminal.send("r")
        end = time.monotonic() + start_s + 0.5  # until the new rows are on screen
        reloading = list(takewhile(lambda _: time.monotonic() < end, moves(1000)))
        terminal.settle()
        figures = {
            ("start to first jobs", "s"): start_s,
            ("key to paint, 95th percentile, at rest", "ms"): p95(at_rest),
            ("key to paint, 95th percentile, during a reload", "ms"): p95(reloading),
            ("key to paint, the worst during a reload", "ms"): max(reloading),
        }
        word, found = "\x1b[200~train-499\x1b[201~", f"{count // 5000 * 11} of {count:,}"
        changes = {  # the keys before, the keys that are timed, their sign, the keys to undo them
            "filter by user": ("", "m", f" of {count:,}", "m"),
            "filter by word": ("/", word, found, "\x15\r"),
            "sort by name": ("sname", "\r", "Name▲", "sdef\r"),
            "sort by id": ("sjob", "\r", "Job▲", "sdef\r"),
            "sort by time": ("stime", "\r", "Time▼", "sdef\r"),
        }
        for what, (before, keys, sign, after) in changes.items():
            times = []
            for _ in range(3):
                terminal.send(before)
                terminal.settle()
                times.append(1000 * terminal.until(sign, keys=keys))
                terminal.send(after)
                terminal.settle()
            figures[what, "ms"] = median(times)
        return figures | {("peak memory", "MB"): peak_mb(terminal.process.pid)}


def report(bench):
    """`gpuview jobs` as text, with 100,000 jobs"""
    reports = {}
    for name, gpuview in bench.releases.items():
        commands = Commands(bench.folder / str(len(reports)))
        generated.slurm(commands, 100_000, getpass.getuser(), gpuview=gpuview)
        reports[name] = commands, gpuview, "jobs"

    def measure(command):
        text, seconds, peak = run_report(*command)
        assert text.count(b"\n") == 100_001
        return {("the whole report", "s"): seconds, ("peak memory", "MB"): peak}

    compare_all(in_turn(measure, reports, runs=3))


def plan(bench):
    """plans on 2,000 nodes and 100,000 jobs, once the queue is loaded"""
    commands = Commands(bench.folder / "bin")
    generated.slurm(commands, 100_000, getpass.getuser())
    generated.check_slurm(commands, 100_000)
    starts_now = {"-G 2 -t 60": True, "-G 8 -N 1 --mem 200G -t 1-0": False, "-N 16 --gres gpu:8 -t 1-0": False}  # fmt: skip
    command = [bench.ours / "python", Path(__file__).with_name("plan.py"), *starts_now]
    env = {"PATH": str(commands.folder)}
    runs = [json.loads(subprocess.check_output(command, env=env)) for _ in range(5)]
    for typed, expected in starts_now.items():
        assert all(run[typed][1:] == [expected, True] for run in runs), runs
        show_spread(typed, [run[typed][0] for run in runs], "s")


def history(bench):
    """100,000 jobs with two steps each"""
    apps = {}
    for name, gpuview in bench.releases.items():
        commands = Commands(bench.folder / str(len(apps)))
        generated.sacct(commands, 100_000, getpass.getuser(), gpuview)
        apps[name] = [gpuview, "--tab", "history"], {"PATH": str(commands.folder)}
    load(bench, "history", 100_000, paths={name: env["PATH"] for name, (_, env) in apps.items()})
    compare_all(in_turn(_use_the_history, apps, APP_RUNS))


def _use_the_history(app):
    argv, env = app
    with Stopwatch(argv, env=env) as terminal:
        terminal.until("Waiting")
        times = []
        for _ in range(20):
            times += terminal.until("PAUSED", keys="p"), terminal.until("sacct", keys="p")
            terminal.rest(0.05)
        terminal.until("100,000 completed")
        terminal.settle()
        return {
            ("key to paint meanwhile, 95th percentile", "ms"): 1000 * p95(times),
            ("open the usage view", "s"): terminal.until("GPU-hours a day", keys="v"),
        }


def million(bench):
    """a million runs with --by user, over windows of a week and of 170 days"""
    for days in (7, 170):
        commands = Commands(bench.folder / str(days))
        endless_sacct.install(commands, 1_000_000, days)
        options = "history", "-a", "-S", f"{days + 1}d", "--by", "user", "--json"
        text, seconds, peak = run_report(commands, bench.ours / "gpuview", *options)
        show(f"{days} days", seconds, "s")
        show(f"{days} days: peak memory", peak, "MB")
        report = json.loads(text)
        assert report["sources"]["slurm_history"]["error"] is None
        assert sum(row["jobs"] for row in report["rows"]) == 1_000_000
        assert round(sum(row["gpu_hours"] for row in report["rows"])) == 500_000


def grid(bench):
    """2,000 Grid Engine hosts with 20,000 tasks"""
    commands = Commands(bench.folder / "bin")
    generated.grid_engine(commands, 2000, 20_000)
    load(bench, "hosts", 2000, paths=dict.fromkeys(bench.releases, commands.folder), slots=20_000)


def prometheus_hour(bench):
    """an hour of 8,000 GPUs on 1,000 nodes, from a real Prometheus"""
    fill = Backfill(time.time() + 240, minutes=66, every_s=60)  # backfilling takes a while
    for n in range(8000):
        labels = {
            "Hostname": f"n{n // 8}",
            "gpu": n % 8,
            "device": f"nvidia{n % 8}",
            "UUID": f"GPU-{n:036}",
            "hpc_job": 1000 + n // 4,
        }
        fill.dcgm(
            labels | {"modelName": "NVIDIA A100"},
            lambda age, n=n: 0 if n % 10 == 0 else 50 + int(age + n) % 50,
        )
    with prometheus(fill, bench.folder) as url:
        load(bench, "timeline", 8000, url)
