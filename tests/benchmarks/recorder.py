"""The recorder beside a job, and the cost of its files to a report."""

import json
import os
import subprocess
import time

import psutil

from gpuview.model.history_query import HistoryQuery
from gpuview.model.units import DAY, HOUR
from gpuview.sources.recordings import reader
from tests.benchmarks.common import peak_mb, show
from tests.support.commands import eventually
from tests.support.recordings import SLURM_JOB, context, folder, recorders, write_recording

SETTLE_S, STEADY_S, RUNS = 15, 120, 10_000


def recorder(bench):
    """`gpuview record` in a job of 8 GPUs and 64 processes; then the totals of 10,000 recordings"""
    os.environ["XDG_STATE_HOME"] = str(bench.folder)
    try:
        _beside_a_job(bench)
        _many_recordings()
    finally:
        del os.environ["XDG_STATE_HOME"]


def _beside_a_job(bench):
    _, env = bench.stand_in([])
    env = os.environ | env | SLURM_JOB | {"SLURM_JOB_GPUS": "0,1,2,3,4,5,6,7"}
    text = f"for n in $(seq 64); do sleep 600 & done; {bench.ours}/gpuview record; read _; kill 0"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", text], env=env, start_new_session=True, **pipes):
        path = eventually(lambda: next(folder().glob("*.jsonl"), None))
        (process,) = recorders(SLURM_JOB["SLURM_JOB_ID"])
        time.sleep(SETTLE_S)
        before = sum(process.cpu_times()[:4])
        time.sleep(STEADY_S)
        show("steady CPU", 100 * (sum(process.cpu_times()[:4]) - before) / STEADY_S, "% of a core")
        show("peak memory", peak_mb(process.pid), "MB")
    _, *samples = path.read_text().splitlines()
    last = json.loads(samples[-1])
    assert len(samples) > STEADY_S / 10 and [len(gpu) for gpu in last[4:]] == [22] * 8
    # The totals have more digits late in a day.
    late = [DAY, 64 * DAY, 10**6, 10**6, 10**6, *([gpu[0], DAY, 100 * DAY, DAY, 80_000, gpu[5], 80_000, *gpu[7:]] for gpu in last[4:])]  # fmt: skip
    line_bytes = len(json.dumps(late, separators=(",", ":"))) + 1
    show("a day of one GPU, at most", line_bytes * DAY / 10 / 8 / 10**6, "MB")
    path.unlink()


def _many_recordings():
    first = write_recording(0, time.time() - 2 * DAY, {0: 50, 1: 70}, length_s=24 * HOUR)
    for number in range(1, RUNS):
        os.link(first, first.with_name(first.name.replace("@0@", f"@{number}@")))
    started, before = time.perf_counter(), psutil.Process().io_counters().read_chars
    found = reader.open_totals(context())(HistoryQuery()).rows
    show("10,000 recordings of a day: totals", time.perf_counter() - started, "s")
    read_bytes = psutil.Process().io_counters().read_chars - before
    show(
        "the share of their bytes that is read", 100 * read_bytes / RUNS / first.stat().st_size, "%"
    )
    assert len(found) == RUNS and all(each.gpus[1].measured_s == DAY for each in found)
