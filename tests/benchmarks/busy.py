"""Keys on a large cluster with every source on. It knows gpuview only by its screen."""

import getpass
import os
import re
import tempfile
import time
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import generated
from tests.benchmarks.common import Stopwatch, p95, peak_mb, show, show_spread
from tests.benchmarks.moving_prometheus import HELD, band, moving_prometheus
from tests.support.commands import Commands

JOBS = int(os.environ.get("BENCH_JOBS", 10_000))
NODES, POLLS = 1000, 5
REST_S = 12
SETTINGS = """
scheduler_interval_s = 300  # so that only `r` polls, however slow the machine is
[columns]  # the readings as figures, by which a poll is seen to have arrived
cluster = ["node", "gpus", "free", "available", "util_pct", "cpus_free", "users", "state"]
"""
AFTER_S = 0.5  # the keys go on so long after a poll shows, since work may follow the first paint
LEAST_ROWS = 20


class View(NamedTuple):
    name: str
    tab: str
    keys: str  # that lead there
    row: str  # finds the number in a row's first cell
    first_cell: str  # and makes it again
    first: int
    total: int  # of running jobs or of GPUs: on screen once all the rows have come
    share: float  # of a row's GPUs that are busy


VIEWS = (
    View("the Slurm Jobs tab", "jobs", "", r"^\W*(1\d{6}) ", "{}", 1_000_000, HELD * NODES, 1),
    View("the cluster view", "gpus", "v", r"^\W*n(\d{4}) ", "n{:04}", 0, 8 * NODES, HELD / 8),
)


def busy(bench):
    """10,000 jobs (or BENCH_JOBS) and 8,000 GPUs, with Prometheus and this node's GPUs"""
    _, env = bench.stand_in([])
    for view, (name, gpuview) in product(VIEWS, bench.releases.items()):
        print(f"  {view.name}, {name}")
        folder = Path(tempfile.mkdtemp(dir=bench.folder))
        commands = Commands(folder / "bin")
        generated.slurm(commands, JOBS, getpass.getuser(), node_count=NODES, gpuview=gpuview)
        (calls := folder / "nvml-calls").touch()
        env |= {"PATH": str(commands.folder), "FAKE_NVML_CALLS": str(calls)}
        with moving_prometheus(folder, NODES) as server:
            generated.check_slurm(commands, JOBS, NODES, gpuview)
            (config := folder / "config.toml").write_text(SETTINGS)
            argv = [gpuview, "--tab", view.tab, "--prometheus", server.url, "--config", config]
            with Stopwatch(argv, env=env) as terminal:
                Run(view, terminal, commands, server, calls).measure()


class Run:
    def __init__(self, view, terminal, commands, server, nvml_calls):
        self.view, self.terminal, self.commands = view, terminal, commands
        self.server, self.nvml_calls = server, nvml_calls

    def measure(self):
        terminal = self.terminal
        if self.view.keys:
            terminal.until("H100")
            terminal.send(self.view.keys)
        total = str(self.view.total)
        self.wait_for(lambda screen: total in screen.replace(",", "") and self.shows(screen, 0))
        terminal.rest(3)
        polling, lags = [], []
        for turn in range(1, POLLS + 1):
            times, lag = self.during_a_poll(turn)
            polling += times
            lags.append(lag)
        resting = self.at_rest()
        for when, times, target in (("at rest", resting, 25), ("during polls", polling, 60)):
            note = f"ms (target {target}; {len(times)} keys)"
            show(f"key to paint, 95th percentile, {when}", p95(times), note)
            show(f"key to paint, the worst {when}", max(times), "ms")
        show_spread("from r to both answers on screen", lags, "s")
        show("peak memory", peak_mb(terminal.process.pid), "MB")

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition(screen := self.terminal.text):
            assert time.monotonic() < deadline, screen
            self.terminal.rest(0.2)
        return screen

    def shows(self, text, turn):
        """Whether the text has this turn's readings, as many as a table would."""
        share, figures = self.view.share, band(turn)
        found = map(int, re.findall(r"(?<!\d)(\d\d)%", text))
        return sum(share * figures[0] < each < share * figures[-1] for each in found) >= LEAST_ROWS

    def polls(self):
        names = [call.split()[0] for call in self.commands.calls()]
        return names.count("squeue"), names.count("sinfo"), self.server.queries()

    def last_row(self):
        """Moves the cursor from the top to the foot of the screen."""
        self.terminal.send("\x1b[H" + "j" * 60)
        self.terminal.rest(2)
        screen = self.wait_for(
            lambda screen: self.view.first_cell.format(self.view.first + 60) in screen
        )
        rows = re.findall(self.view.row, screen, re.MULTILINE)
        assert len(rows) >= LEAST_ROWS, screen
        return max(map(int, rows))

    def keys(self, last_row):
        """Each brings a new row into view, so no other paint can pass for its answer."""
        for row in count(last_row + 1):
            assert row < self.view.first + NODES, "ran out of rows"
            self.terminal.rest(0.03)
            yield 1000 * self.terminal.until(self.view.first_cell.format(row), keys="j")

    def during_a_poll(self, turn):
        """The keys' times, and the seconds until both answers showed."""
        self.server.move(turn)
        generated.pass_time(self.commands)
        last_row, before = self.last_row(), self.polls()
        assert not self.shows(self.terminal.text, turn), "the poll came before the keys"
        self.terminal.send("r")
        started, offset = time.monotonic(), len(self.terminal.output)
        times, arrived = [], {}
        for took in self.keys(last_row):
            times.append(took)
            passed = time.monotonic() - started
            drawn, offset = self.terminal.drawn_since(offset), len(self.terminal.output)
            if self.shows(drawn, turn):
                arrived.setdefault("prom", passed)
            # Only an answer that came after the key can be so young.
            if any(int(age) <= passed for age in re.findall(r"slurm (\d+)s", drawn)):
                arrived.setdefault("slurm", passed)
            if len(arrived) == 2 and passed > max(arrived.values()) + AFTER_S:
                break
            assert passed < 25, f"of the polls, only {list(arrived)} showed:\n{self.terminal.text}"
        assert all(new > old for new, old in zip(self.polls(), before, strict=True))
        return times, max(arrived.values())

    def at_rest(self):
        last_row, before = self.last_row(), self.polls()
        self.nvml_calls.write_text("")
        end, times = time.monotonic() + REST_S, []
        for took in self.keys(last_row):
            times.append(took)
            if time.monotonic() > end:
                break
        assert self.polls() == before, "a poll came during the rest"
        ticks = {int(float(line.split()[0])) for line in self.nvml_calls.read_text().splitlines()}
        assert len(ticks) >= REST_S / 3, "this node's GPUs were not being read"
        assert self.shows(screen := self.terminal.text, POLLS), screen
        return times
