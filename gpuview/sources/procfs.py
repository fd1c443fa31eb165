"""What psutil does not tell of a process, or tells only at several times the cost."""

import os
from typing import NamedTuple

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Stat(NamedTuple):
    ppid: int
    cpu_s: float
    start_ticks: int  # since the boot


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
    """The fields follow the name, which may hold blanks and brackets."""
    fields = read_proc(pid, "stat").rpartition(")")[2].split(maxsplit=20)
    if len(fields) < 20:
        return None
    return Stat(int(fields[1]), (int(fields[11]) + int(fields[12])) / TICKS_PER_S, int(fields[19]))
