"""Tracks this node's processes of one job."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from itertools import product

import psutil

from gpuview.model.log import is_named_like_a_log
from gpuview.sources.procfs import Stat, read_proc, read_stat

STDERR = 2
DESCRIPTORS = range(1, 6)  # tee and most loggers open their file early


class JobProcesses:
    """The processes that have the job's environment variables, and their descendants.

    The variables are needed because a step is not a child of the job's script. Given the text of
    /proc/PID/cgroup for a process in the job, it also finds ranks that were started over ssh.
    """

    def __init__(self, marks: Mapping[str, str], cgroup: str = "") -> None:
        self._cgroup = next(iter(re.findall(r".*slurm.*/step_", cgroup)), None)
        self._marks = {f"{name}={value}" for name, value in marks.items()}
        self.members: dict[int, Stat] = {}
        # A new pid outside the job is checked twice, since it may not have called exec yet.
        self._new: set[int] = set()
        self._others = {os.getpid()}
        self._ended_cpu_s = 0.0
        self.cpu_s = 0.0

    def update(self) -> None:
        pids = set(psutil.pids())
        before = self.members
        self._others &= pids
        stats = {pid: stat for pid in pids - self._others if (stat := read_stat(pid))}
        self.members = {}
        # A script and its first child may start within one tick. The script must come first.
        for pid, stat in sorted(stats.items(), key=lambda item: (item[1].start_ticks, item[0])):
            if _is_same(stat, before.get(pid)) or stat.ppid in self.members or self._has_marks(pid):
                self.members[pid] = stat
        outsiders = stats.keys() - self.members.keys()
        self._others |= outsiders & self._new
        self._new = outsiders
        self._ended_cpu_s += sum(map(_cpu_s_with_children, self._ended_unseen(before)))
        self.cpu_s = max(
            self.cpu_s, self._ended_cpu_s + sum(map(_cpu_s_with_children, self.members.values()))
        )

    def listed(self) -> Mapping[int, Stat]:
        """Returns the job's processes as they are now, the oldest first."""
        self.update()
        return self.members

    def open_logs(self) -> set[str]:
        """Returns the files that are the processes' stderr, or are open and named like logs."""
        found = set()
        for pid, descriptor in product(self.members, DESCRIPTORS):
            with contextlib.suppress(OSError):
                path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                is_file = path.startswith("/") and not path.startswith("/dev/")
                if is_file and (descriptor == STDERR or is_named_like_a_log(path)):
                    found.add(path)
        return found

    def _has_marks(self, pid: int) -> bool:
        environment = read_proc(pid, "environ")  # only my own processes have one
        if self._marks <= set(environment.split("\0")):
            return True
        return bool(environment and self._cgroup and self._cgroup in read_proc(pid, "cgroup"))

    def _ended_unseen(self, before: Mapping[int, Stat]) -> Iterator[Stat]:
        """Yields the ended processes whose CPU time no remaining process of the job includes.

        The time of a process that has ended is added to its parent's, which may be one of the
        job's.
        """
        for pid, stat in before.items():
            while pid in before and not _is_same(before[pid], self.members.get(pid)):
                pid = before[pid].ppid
            if pid not in before:
                yield stat


def _is_same(stat: Stat, other: Stat | None) -> bool:
    return other is not None and other.start_ticks == stat.start_ticks


def _cpu_s_with_children(stat: Stat) -> float:
    return stat.cpu_s + stat.ended_children_cpu_s


class Script:
    """The process whose end is the end of the job, on this node."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._stat = read_stat(pid)

    @property
    def has_ended(self) -> bool:
        stat = read_stat(self._pid)
        return stat is None or stat.is_zombie or not _is_same(stat, self._stat)
