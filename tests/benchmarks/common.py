import os
import re
import select
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, permutations
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import psutil

from tests.support.nvml import STAND_IN, Scenario
from tests.support.terminal import Terminal


class Bench(NamedTuple):
    folder: Path
    ours: Path
    theirs: Path | None
    other: str | None = None  # another release's executable, to run in turn with ours
    other_checkout: Path | None = None  # its source

    @property
    def releases(self):
        other = {"other release": self.other} if self.other else {}
        return {"gpuview": str(self.ours / "gpuview")} | other

    @property
    def checkouts(self):
        other = {"other release": self.other_checkout} if self.other_checkout else {}
        return {"gpuview": Path(__file__).parents[2]} | other

    def stand_in(self, pids):
        subprocess.run([STAND_IN / "build", self.folder], check=True)
        scenario = Scenario(self.folder / "scenario.txt")
        scenario.write("h100x8")
        env = {"LD_LIBRARY_PATH": str(self.folder), "FAKE_NVML_SCENARIO": str(scenario.path)}
        return scenario, env | {"FAKE_NVML_PIDS": " ".join(map(str, pids))}


class Stopwatch(Terminal):
    """Looks at the raw bytes: emulating a terminal would take longer than what is measured."""

    def __init__(self, argv, **options):
        self.started, self._emulated = time.perf_counter(), 0
        super().__init__(argv, size=(160, 50), **options)
        self.output = bytearray()

    def read(self, timeout=0.05):
        data = b""
        while self.master is not None and select.select([self.master], [], [], timeout)[0]:
            data += os.read(self.master, 1 << 20)
            timeout = 0
        self.output += data
        return data

    @property
    def text(self):
        """The screen. It is emulated only now, so ask between measurements."""
        self.read(0)
        self._stream.feed(bytes(self.output[self._emulated :]))
        self._emulated = len(self.output)
        return super().text

    def drawn_since(self, offset):
        """The text in the output from there on, without its colours."""
        return re.sub(r"\x1b\[[\d;]*m", "", self.output[offset:].decode(errors="replace"))

    def until(self, *texts, keys=None):
        """Seconds from the keys, or from the start, until all the texts have been drawn."""
        if keys:
            self.read(0)
            self.started = time.perf_counter()
            self.send(keys)
        seen = b""
        while not all(text.encode() in seen for text in texts):
            assert time.perf_counter() - self.started < 120, seen[-3000:]
            seen += self.read(1)
        return time.perf_counter() - self.started

    def rest(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.read(0.01)

    def settle(self):
        """Until the program is all but idle: on a slow machine, no fixed wait is enough."""
        process = psutil.Process(self.process.pid)
        process.cpu_percent()
        self.rest(0.2)
        while process.cpu_percent() > 10:
            self.rest(0.2)


def in_turn(measure, commands, runs=45):
    """The measurements of each command, by its name. No command always follows the same one."""
    measured = {name: [] for name in commands}
    for order in islice(cycle(permutations(commands)), runs):
        for name in order:
            measured[name].append(measure(commands[name]))
    return measured


def side_by_side(measure, commands, runs):
    """For programs at rest, which leave each other room, and so meet the same machine."""
    with ThreadPoolExecutor(len(commands)) as pool:
        rounds = [list(pool.map(measure, commands.values())) for _ in range(runs)]
    return dict(zip(commands, zip(*rounds, strict=True), strict=True))


# A child's peak starts at its parent's size, so a small process starts the report.
_WITH_PEAK = """import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))"""


def run_report(commands, *argv):
    """Its output, its seconds and its peak memory in MB."""
    started = time.perf_counter()
    command = sys.executable, "-SIc", _WITH_PEAK, *argv
    output = subprocess.check_output(command, env={"PATH": str(commands.folder)})
    text, newline, peak_kib = output.removesuffix(b"\n").rpartition(b"\n")
    return text + newline, time.perf_counter() - started, int(peak_kib) / 1024


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def p95(values):
    return quantiles(values, n=20, method="inclusive")[-1]


def show(what, value, unit):
    print(f"  {what:<52}{value:9.2f} {unit}", flush=True)


def show_spread(what, values, unit):
    show(what, median(values), f"{unit} ({min(values):.2f} to {max(values):.2f})")


def compare(what, measurements, unit):
    """The first one's median and range, and its ratio to each of the others."""

    def spread(values):
        return f"({min(values):.4g} to {max(values):.4g})"

    (_, ours), *others = measurements.items()
    ratios = (
        f"; {median(ours) / median(theirs):.2f}x {name}, {median(theirs):.4g} {spread(theirs)}"
        for name, theirs in others
    )
    show(what, median(ours), f"{unit} {spread(ours)}{''.join(ratios)}")


def compare_all(measurements):
    """Where each run gives several figures, by their name and unit."""
    for what, unit in measurements["gpuview"][0]:
        figures = {name: [run[what, unit] for run in runs] for name, runs in measurements.items()}
        compare(what, figures, unit)
