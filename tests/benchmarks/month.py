"""A month's waste, from a real Prometheus and a stand-in sacct."""

import json
import time

from tests.benchmarks.common import run_report, show, show_spread
from tests.support import endless_sacct
from tests.support.commands import Commands
from tests.support.prometheus import Backfill, add_blocks, prometheus

JOBS, GPUS, DAYS, SCRAPE_S, DAY_S = 100_000, 1000, 30, 60, 86400
EVERY_S = DAYS * DAY_S / JOBS
RUN_S = int(GPUS * EVERY_S)


def _util(age):
    return age % 10 * 10


def _day_of_samples(last_start, day):
    oldest = min(JOBS - 1, int((last_start + RUN_S - day) / EVERY_S))
    for age in range(max(0, int((last_start - day - DAY_S) / EVERY_S)), oldest + 1):
        start = last_start - int(age * EVERY_S)
        labels = f'Hostname="n{age % 500}",gpu="{age % GPUS // 500}",hpc_job="{9_000_000 - age}"'
        line = f"DCGM_FI_DEV_GPU_UTIL{{{labels}}} {_util(age)} "
        first = max(start - start % SCRAPE_S + SCRAPE_S, day)
        times = range(first, min(start + RUN_S + 1, day + DAY_S), SCRAPE_S)
        yield "".join(f"{line}{at}\n" for at in times)


def month(bench):
    """waste by user: 30 days of 1,000 GPUs and 100,000 jobs, scraped once a minute"""
    commands = Commands(bench.folder / "bin")
    last_start = endless_sacct.install(commands, JOBS, DAYS, RUN_S)
    first = last_start - DAYS * DAY_S
    for day in range(first - first % DAY_S, last_start + RUN_S, DAY_S):
        with open(bench.folder / "series.txt", "w") as file:
            file.writelines([*_day_of_samples(last_start, day), "# EOF\n"])
        add_blocks(bench.folder)
    present = Backfill(time.time() + 3600, minutes=75, every_s=SCRAPE_S)
    present.add("DCGM_FI_DEV_GPU_UTIL", {"Hostname": "other", "gpu": 0}, 0)
    with prometheus(present, bench.folder) as url:
        time.sleep(120)  # it compacts the new blocks first
        argv = bench.ours / "gpuview", "history", "-a", "-S", "31d", "--by", "user", "--sort", "wasted", "--json", "--prometheus", url  # fmt: skip
        runs = [_run(argv, commands) for _ in range(3)]
    show_spread("the whole report", [seconds for seconds, _ in runs], "s")
    show("peak memory", max(peak for _, peak in runs), "MB")


def _run(argv, commands):
    text, seconds, peak = run_report(commands, *argv)
    rows, held = json.loads(text)["rows"], JOBS * RUN_S / 3600
    for key, share in (("measured", 1), ("wasted", 0.3), ("idle", 0.1)):
        found = sum(row[f"{key}_gpu_hours"] for row in rows)
        assert abs(found / (share * held) - 1) < 0.01, (key, found, share * held)
    return seconds, peak
