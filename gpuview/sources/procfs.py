"""Reads from /proc what psutil does not report, or reports only at several times the cost."""

import os
import re
import time
from typing import NamedTuple

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
SHORTEST_CPU_WINDOW_S = 0.2  # the kernel counts in steps of 10 ms
LONGEST_COMMAND = 4096

_CONTAINER = re.compile(r"(?:docker|libpod|containerd|crio|kubepods).*[-/:]([0-9a-f]{64})")


class Stat(NamedTuple):
    ppid: int
    cpu_s: float
    start_ticks: int  # since the boot
    ended_children_cpu_s: float
    state: str  # the kernel's letter

    @property
    def is_zombie(self) -> bool:
        return self.state == "Z"


class CpuRate:
    """Turns successive readings of a CPU-seconds counter into a percentage of elapsed time."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._pct: float | None = None

    def update(self, spent_s: float) -> float | None:
        now = time.monotonic()
        if self._last is None:
            self._last = now, spent_s
        elif (window := now - self._last[0]) >= SHORTEST_CPU_WINDOW_S:
            self._pct = max(0, 100 * (spent_s - self._last[1]) / window)
            self._last = now, spent_s
        return self._pct


def read_proc(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def read_rss_bytes(pid: int) -> int | None:
    fields = read_proc(pid, "statm").split()
    return int(fields[1]) * PAGE_BYTES if fields else None


def read_stat(pid: int) -> Stat | None:
    return parse_stat(read_proc(pid, "stat"))


def parse_stat(text: str) -> Stat | None:
    """Parses the text of /proc/PID/stat, or returns None if it is malformed.

    The fields follow the process name, which may itself hold blanks and brackets.
    """
    fields = text.rpartition(")")[2].split(maxsplit=20)
    try:
        own_s = (int(fields[11]) + int(fields[12])) / TICKS_PER_S
        children_s = (int(fields[13]) + int(fields[14])) / TICKS_PER_S
        return Stat(int(fields[1]), own_s, int(fields[19]), children_s, fields[0])
    except (IndexError, ValueError, OverflowError):
        return None


def container_in(cgroup: str) -> str | None:
    """Returns the short id of the container that the text of /proc/PID/cgroup names, or None."""
    match = _CONTAINER.search(cgroup)
    return match[1][:12] if match else None
