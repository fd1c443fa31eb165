"""Does anything grow? The app runs in this process, and refreshes without a pause."""

import asyncio
import gc
import os
import subprocess
import sys
from collections import deque

import psutil

from tests.benchmarks import generated
from tests.support.commands import Commands

POLLED = "nvml", "processes", "slurm"
REFRESHES = int(os.environ.get("SOAK_REFRESHES", 10_000))


def soak(bench):
    """10,000 refreshes of the GPUs, the processes and the queue, which come and go"""
    _, env = bench.stand_in([])
    command = [sys.executable, "-m", "tests.benchmarks.soak"]
    subprocess.run(command, env=os.environ | env | {"PATH": str(bench.folder / "bin")}, check=True)


async def run():
    from gpuview.model.settings import Settings
    from gpuview.sources.live import live_backend
    from gpuview.tables.filter import Filter
    from gpuview.ui.app import Gpuview
    from tests.support.nvml import Scenario

    scenario = Scenario(os.environ["FAKE_NVML_SCENARIO"])
    commands, sleepers, me = Commands(scenario.path.parent / "bin"), deque(), psutil.Process()
    app = Gpuview(live_backend(Settings()), Filter())
    async with app.run_test(size=(160, 50)) as pilot:
        for refresh in range(REFRESHES + 1):
            if refresh % 10 == 0:
                generated.slurm(commands, 50, "someone", first=1_000_000 + refresh)
                sleepers.append(subprocess.Popen(["/bin/sleep", "600"]))
                if len(sleepers) > 16:
                    sleepers[0].kill()
                    sleepers.popleft().wait()
                scenario.write(
                    "h100x8", *(f"{child.pid % 8}.proc = {child.pid} mem=9" for child in sleepers)
                )
            if refresh % 100 == 0:
                await pilot.press("123"[refresh // 100 % 3])
            feeds = [
                feed for (source, _), feed in app.monitor.feeds.items() if source.name in POLLED
            ]
            for feed in feeds:
                feed._started = None  # as if it had never been polled
            app.step()
            while app.monitor.is_joining or any(feed.in_flight for feed in feeds):
                await asyncio.sleep(0.001)
            if refresh and refresh % (REFRESHES // 5) == 0:
                assert [feed.snapshot.status for feed in feeds] == ["ok"] * 3 and not app.bugs
                assert not any(feed.snapshot.remarks for feed in feeds)
                await pilot.pause(0.3)
                gc.collect()
                memory = me.memory_info().rss / 2**20
                print(
                    f"  after {refresh:>6,}: {memory:.1f} MB, {me.num_threads()} threads, {me.num_fds()} descriptors",
                    flush=True,
                )
    for child in sleepers:
        child.kill()


if __name__ == "__main__":
    asyncio.run(run())
