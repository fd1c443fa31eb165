"""Large clusters, through the real runner and parsers, on generated output."""

import getpass
import json
import os
import select
import subprocess
import time
from itertools import takewhile
from statistics import median

from tests.benchmarks import generated
from tests.benchmarks.common import Stopwatch, p95, peak_mb, show
from tests.support.commands import Commands
from tests.support.prometheus import Backfill, prometheus


def report(bench, *arguments, path=None):
    """Its JSON, its seconds and its peak memory."""
    started = time.perf_counter()
    env = os.environ | {"PATH": str(path or bench.folder)}
    with subprocess.Popen(
        [bench.gpuview, *arguments, "--json"], env=env, stdout=subprocess.PIPE
    ) as process:
        peak = 0
        with open(f"/proc/{process.pid}/status") as status:
            while not select.select([process.stdout], [], [], 0.02)[0]:
                status.seek(0)
                peak = int([*status.read().partition("VmHWM:")[2].split(), peak][0])
        text = process.stdout.read()
    return json.loads(text), time.perf_counter() - started, peak / 1024


def reading_of(source, expected, bench, *arguments, path=None):
    """The median time that `gpuview doctor` took over one source, and its peak memory."""
    runs = [report(bench, "doctor", *arguments, path=path) for _ in range(5)]
    found = [row for document, _, _ in runs for row in document["rows"] if row["source"] == source]
    assert all(expected in row["detail"] for row in found), found
    return median(row["took_s"] for row in found), max(peak for _, _, peak in runs)


def queue(bench):
    """the Slurm Jobs tab with 10,000 and with 100,000 jobs, on a node for every 50"""
    figures = []
    for count in (10_000, 100_000):
        commands = Commands(bench.folder / str(count))
        generated.slurm(commands, count, getpass.getuser())
        with Stopwatch(
            [bench.gpuview, "--tab", "jobs"], env={"PATH": str(commands.folder)}
        ) as terminal:
            load = terminal.until("run1000000x")
            rows = iter(range(1_000_001, 2_000_000))

            def moves(count, terminal=terminal, rows=rows):
                for _ in range(count):
                    terminal.rest(0.03)
                    yield 1000 * terminal.until(f"run{next(rows)}x", keys="j")

            terminal.rest(2)
            at_rest = list(moves(100))
            terminal.send("r")
            end = time.monotonic() + load + 0.5  # until the new rows are on screen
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
            show("start to first jobs", load, "s")
            show("key to paint, 95th percentile, at rest", p95(at_rest), "ms")
            show("key to paint, 95th percentile, during a reload", p95(reloading), "ms")
            show("key to paint, the worst during a reload", max(reloading), "ms")
            for what, (before, keys, sign, after) in changes.items():
                times = []
                for _ in range(3):
                    terminal.send(before)
                    terminal.rest(0.7)
                    times.append(1000 * terminal.until(sign, keys=keys))
                    terminal.send(after)
                    terminal.rest(0.7)
                show(what, median(times), "ms")
            figures.append((load, peak_mb(terminal.process.pid)))
            show("peak memory", figures[-1][1], "MB")
    show("ten times the jobs: time", figures[1][0] / figures[0][0], "x")
    show("ten times the jobs: memory", figures[1][1] / figures[0][1], "x")


def history(bench):
    """100,000 jobs with two steps each"""
    commands = Commands(bench.folder / "bin")
    generated.sacct(commands, 100_000, getpass.getuser())
    seconds, _ = reading_of("slurm_history", "100,000 runs", bench, path=commands.folder)
    show("run and parse", seconds, "s")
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
    documents, seconds, peaks = zip(
        *(report(bench, "hosts", path=commands.folder) for _ in range(5)), strict=True
    )
    assert sum(row["slots_used"] for row in documents[0]["rows"]) == 20_000
    assert all(row["mem_used_bytes"] for row in documents[0]["rows"])
    show("gpuview hosts, from start to end", median(seconds), "s")
    show("peak memory", max(peaks), "MB")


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
        seconds, peak = reading_of("prometheus", "1,000 nodes", bench, "--prometheus", url)
    show("all queries, and the records", seconds, "s")
    show("peak memory", peak, "MB")
