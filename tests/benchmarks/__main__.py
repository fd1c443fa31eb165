"""`make bench`, or `make bench ARGS='node queue'` for some. It prints medians and ratios.

With BENCH_OTHER=/path/to/gpuview, that executable is measured too, in the parts that know gpuview
only by its screen. With BENCH_OTHER_CHECKOUT=/path/to/its/source as well, so are its large loads.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import busy, large, logs, month, peers, recorder, soak
from tests.benchmarks.common import Bench

PARTS = {
    "node": peers.node,
    "queue": large.queue,
    "busy": busy.busy,
    "report": large.report,
    "plan": large.plan,
    "history": large.history,
    "million": large.million,
    "month": month.month,
    "grid": large.grid,
    "prometheus": large.prometheus_hour,
    "logs": logs.logs,
    "recorder": recorder.recorder,
    "soak": soak.soak,
    "lab": peers.lab,
}
WITH_PEERS = "node", "lab"


def install(folder, *packages):
    """From the system's Python where there is one, so that the lab's users can run it."""
    python = "/usr/bin/python3" if os.environ.get("GPUVIEW_LAB") else sys.executable
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run(
        [folder / "bin/pip", "install", "-q", *packages], check=True, stderr=subprocess.DEVNULL
    )
    return folder / "bin"


def main():
    chosen = sys.argv[1:] or [
        name for name in PARTS if name != "lab" or os.environ.get("GPUVIEW_LAB")
    ]
    os.environ.pop("PYTHONPATH", None)  # or every release might import this checkout
    other = os.environ.get("BENCH_OTHER")
    if other and not shutil.which(other):
        sys.exit(f"BENCH_OTHER: {other} is not an executable")
    other = other and os.path.abspath(shutil.which(other))  # the parts set a PATH of their own
    checkout = os.environ.get("BENCH_OTHER_CHECKOUT")
    checkout = Path(checkout).resolve(strict=True) if other and checkout else None
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )
    with tempfile.TemporaryDirectory() as name:
        (work := Path(name)).chmod(0o755)
        ours = install(work / "ours", Path(__file__).parents[2])
        theirs = (
            install(work / "peers", "nvitop", "lazyslurm-py")
            if set(WITH_PEERS) & set(chosen)
            else None
        )
        for part in chosen:
            print(f"\n{part}: {PARTS[part].__doc__}", flush=True)
            (work / part).mkdir()
            PARTS[part](Bench(work / part, ours, theirs, other, checkout))


main()
