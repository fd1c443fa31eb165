"""Follows processes through /proc: whether they run, read and write, and what they wait on."""

import contextlib
import os
import re
import time
from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from gpuview.model import stacks
from gpuview.model.secrets import masked
from gpuview.model.stacks import ProcessLook
from gpuview.model.text import clean
from gpuview.model.units import KIB
from gpuview.sources.procfs import Stat, read_proc

# A process's other threads read and write a little even in a hang, as a logger's heartbeat does.
BACKGROUND_BYTES_PER_S = 50 * KIB

_STATES = {"R": "running", "D": "disk sleep", "T": "stopped", "t": "stopped", "Z": "ended"}
_IO_COUNTS = re.compile(r"^(?:rchar|wchar|read_bytes): (\d+)", re.MULTILINE)
_BY_WCHAN = {
    "futex|lock_inode_wait|setlk": stacks.A_LOCK,
    "pipe|wait_for_partner|fifo": stacks.A_PIPE,
    "nanosleep": stacks.A_TIMER,
    "do_wait": stacks.A_CHILD,
    r"^(sk_|inet_|unix_|tcp_|wait_woken|__skb)": stacks.A_SOCKET,
    "poll|select": stacks.AN_EVENT,
}


class _Calls(NamedTuple):
    """The numbers of some system calls, which differ between architectures."""

    on_descriptor: tuple[int, ...] = ()  # read, write, their relatives, fsync, locks and sockets
    on_path: tuple[int, ...] = ()  # openat, fstatat and statx
    select: tuple[int, ...] = ()


_CALLS = {
    "x86_64": _Calls(
        (0, 1, 3, *range(17, 21), *range(42, 48), *range(72, 76), 217, 288),
        (257, 262, 332),
        (23, 270),
    ),
    "aarch64": _Calls(
        (25, 32, 57, 61, *range(63, 69), 82, 83, 202, 203, 206, 207, 211, 212, 242),
        (56, 79, 291),
        (72,),
    ),
}.get(os.uname().machine, _Calls())


class _Reading(NamedTuple):
    time: float
    state: str
    cpu_s: float
    main_cpu_s: float | None  # None on a kernel without schedstat
    queued_s: float
    io_bytes: int
    main_io_bytes: int


def _read(pid: int, stat: Stat) -> _Reading:
    def io_bytes(name: str) -> int:
        return sum(map(int, _IO_COUNTS.findall(read_proc(pid, name))))

    ran_ns, queued_ns, *_ = [*map(int, read_proc(pid, "schedstat").split()), 0, 0]
    return _Reading(
        time.monotonic(),
        _STATES.get(stat.state, "sleeping"),
        stat.cpu_s,
        ran_ns / 1e9 if ran_ns else None,
        queued_ns / 1e9,
        io_bytes("io"),
        io_bytes(f"task/{pid}/io"),
    )


class Activity:
    """The latest readings of one process."""

    def __init__(self, pid: int, stat: Stat, kept: int | None) -> None:
        self.pid = pid
        self.stat = stat
        self._readings = deque([_read(pid, stat)], maxlen=kept)
        self.ran_at = self.moved_data_at = self._readings[0].time
        self.has_just_run = True
        self.just_moved_bytes = 0

    def update(self, stat: Stat) -> None:
        before = self._readings[-1]
        now = _read(self.pid, stat)
        self.stat = stat
        self._readings.append(now)
        self.has_just_run = now.main_cpu_s is None or now.main_cpu_s != before.main_cpu_s
        if self.has_just_run or now.state == "running":
            self.ran_at = now.time
        self.just_moved_bytes = now.main_io_bytes - before.main_io_bytes
        if now.io_bytes - before.io_bytes > BACKGROUND_BYTES_PER_S * max(1, now.time - before.time):
            self.just_moved_bytes = now.io_bytes - before.io_bytes
        if self.just_moved_bytes:
            self.moved_data_at = now.time

    def described(self, process: ProcessLook) -> ProcessLook:
        """Returns the process with its state and its rates over these readings."""
        first, last = self._readings[0], self._readings[-1]
        states = Counter(reading.state for reading in reversed(self._readings))
        asleep_s = last.time - self.ran_at
        process = process._replace(
            state=max(states, key=states.__getitem__) if asleep_s == 0 else last.state,
            asleep_s=round(asleep_s, 1),
            still_s=round(min(asleep_s, last.time - self.moved_data_at), 1),
        )
        if not (seconds := last.time - first.time):
            return process

        def pct(spent_s: float) -> float:
            return round(100 * spent_s / seconds, 1)

        process = process._replace(
            cpu_pct=pct(last.cpu_s - first.cpu_s),
            io_bytes_per_s=round(max(0, last.io_bytes - first.io_bytes) / seconds),
        )
        if last.main_cpu_s is None or first.main_cpu_s is None:
            return process
        return process._replace(
            main_cpu_pct=pct(last.main_cpu_s - first.main_cpu_s),
            queued_pct=pct(last.queued_s - first.queued_s),
        )


class Activities(dict[int, Activity]):
    """The activity of each process that has been seen, by pid."""

    def __init__(self, readings_kept: int | None = None) -> None:
        self._readings_kept = readings_kept

    def note(self, members: Mapping[int, Stat]) -> None:
        for pid, stat in members.items():
            if pid in self and self[pid].stat.start_ticks == stat.start_ticks:
                self[pid].update(stat)
            else:
                self[pid] = Activity(pid, stat, self._readings_kept)


def waiting_on(pid: int, stat: Stat) -> str | None:
    """Returns what the main thread of a process is blocked on: a path, or a few words."""
    if stat.state not in "SD":
        return None
    wchan = read_proc(pid, "wchan")
    kinds = (kind for pattern, kind in _BY_WCHAN.items() if re.search(pattern, wchan))
    kind = next(kinds, stacks.STORAGE if stat.state == "D" else None)
    target = ""
    with contextlib.suppress(OSError, ValueError, OverflowError):  # ptrace may be restricted
        call, first, second, *_ = (int(word, 0) for word in read_proc(pid, "syscall").split())
        if call in _CALLS.select and first == 0:  # before 3.11, that is how Python sleeps
            return stacks.A_TIMER
        if call in _CALLS.on_descriptor:
            target = os.readlink(f"/proc/{pid}/fd/{first}")
        elif call in _CALLS.on_path:
            target = _path_at(pid, second)
    if not target.startswith("/"):
        return {"pipe": stacks.A_PIPE, "socket": stacks.A_SOCKET}.get(target.split(":")[0], kind)
    named = {stacks.A_PIPE: f"{stacks.A_PIPE}, ", stacks.A_LOCK: f"{stacks.A_LOCK} on "}
    return named.get(kind or "", "") + clean(masked(target))


def _path_at(pid: int, address: int) -> str:
    """Returns the path that a process has given to the system call in which it is blocked."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), KIB, address).partition(b"\0")[0])
    return path and os.path.join(os.readlink(f"/proc/{pid}/cwd"), path)
