"""Large clusters, through the real runner and parsers, on generated output."""

import getpass
import json
import os
import subprocess
import time
from itertools import takewhile
from pathlib import Path

from tests.benchmarks import generated
from tests.benchmarks.common import Stopwatch, p95, peak_mb, show, show_spread
from tests.support.commands import Commands
from tests.support.prometheus import Backfill, prometheus


def load(bench, table, rows, *prometheus_url, path=None, slots=0):
    """From the first command or query to the joined rows, which must all have their figures."""
    command = [bench.ours / "python", Path(__file__).with_name("load.py"), table, *prometheus_url]
    env = os.environ | {"PATH": str(path or bench.folder)}
    runs = [json.loads(subprocess.check_output(command, env=env)) for _ in range(11)]
    seconds, peaks, counts = zip(*runs, strict=True)
    assert set(map(tuple, counts)) == {(rows, slots)}, counts
    show_spread("read, parse and join", seconds, "s")
    show("peak memory", max(peaks), "MB")


def queue(bench):
    """the Slurm Jobs tab with 10,000 and with 100,000 jobs, on a node for every 50"""
    figures = []
    for count in (10_000, 100_000):
        commands = Commands(bench.folder / str(count))
        generated.slurm(commands, count, getpass.getuser(), gpuview=bench.gpuview)
        with Stopwatch(
            [bench.gpuview, "--tab", "jobs"], env={"PATH": str(commands.folder)}
        ) as terminal:
            start = terminal.until("run1000000x")
            rows = iter(range(1_000_001, 2_000_000))

            def moves(count, terminal=terminal, rows=rows):
                for _ in range(count):
                    terminal.rest(0.03)
                    yield 1000 * terminal.until(f"run{next(rows)}x", keys="j")

            terminal.rest(2)
            at_rest = list(moves(100))
            terminal.send("r")
            end = time.monotonic() + start + 0.5  # until the new rows are on screen
            reloading = list(takewhile(lambda _, end=end: time.monotonic() < end, moves(1000)))
            terminal.rest(5)
            changes = {  # the keys before, the keys that are timed, their sign, the keys to undo them
                "filter by user": ("", "m", f" of {count:,}", "m"),
                "filter by word": (
                    "/",
                    "\x1b[200~train-499\x1b[201~",
                    f"{count // 5000 * 11} of {count:,}",
                    "\x15\r",
                ),
                "sort by name": ("sname", "\r", "Name▲", "sdef\r"),
                "sort by id": ("sjob", "\r", "Job▲", "sdef\r"),
                "sort by time": ("stime", "\r", "Time▼", "sdef\r"),
            }
            print(f"  {count:,} jobs")
            show("start to first jobs", start, "s")
            show("key to paint, 95th percentile, at rest", p95(at_rest), "ms")
            show("key to paint, 95th percentile, during a reload", p95(reloading), "ms")
            show("key to paint, the worst during a reload", max(reloading), "ms")
            for what, (before, keys, sign, after) in changes.items():
                times = []
                for _ in range(7):
                    terminal.send(before)
                    terminal.rest(0.7)
                    times.append(1000 * terminal.until(sign, keys=keys))
                    terminal.send(after)
                    terminal.rest(0.7)
                show_spread(what, times, "ms")
            figures.append((start, peak_mb(terminal.process.pid)))
            show("peak memory", figures[-1][1], "MB")
    show("ten times the jobs: time", figures[1][0] / figures[0][0], "x")
    show("ten times the jobs: memory", figures[1][1] / figures[0][1], "x")


def history(bench):
    """100,000 jobs with two steps each"""
    commands = Commands(bench.folder / "bin")
    generated.sacct(commands, 100_000, getpass.getuser(), bench.gpuview)
    if not bench.other:
        load(bench, "history", 100_000, path=commands.folder)
    with Stopwatch(
        [bench.gpuview, "--tab", "history"], env={"PATH": str(commands.folder)}
    ) as terminal:
        terminal.until("Waiting")
        times = []
        for _ in range(10):
            times += terminal.until("PAUSED", keys="p"), terminal.until("sacct", keys="p")
            terminal.rest(0.1)
        show("key to paint meanwhile, 95th percentile", 1000 * p95(times), "ms")
        terminal.until("100,000 completed")
        terminal.rest(1)
        show("open the usage view", terminal.until("GPU-hours a day", keys="v"), "s")


def grid(bench):
    """2,000 Grid Engine hosts with 20,000 tasks"""
    commands = Commands(bench.folder / "bin")
    generated.grid_engine(commands, 2000, 20_000)
    load(bench, "hosts", 2000, path=commands.folder, slots=20_000)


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
