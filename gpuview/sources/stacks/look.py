"""Looks at some processes of this node for a while: at their stacks, and at /proc."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from gpuview.model.snapshot import SourceError
from gpuview.model.stacks import NOT_PYTHON, NodeLook, ProcessLook
from gpuview.sources.procfs import Stat
from gpuview.sources.stacks import on_request, spy
from gpuview.sources.stacks.activity import Activities, waiting_on
from gpuview.sources.stacks.identity import identify, is_gpuview, is_python
from gpuview.sources.stacks.source_lines import SourceLines
from gpuview.stacks.formats import Threads
from gpuview.stacks.summary import with_stacks

MOST_PROCESSES = 1000
MOST_SPIES = 128
READINGS = 4  # of /proc, for each second
MOST_READINGS = 40

ListMembers = Callable[[], Mapping[int, Stat]]  # the oldest first


def look(node: str, list_members: ListMembers, seconds: int, may_signal: bool) -> NodeLook:
    """Samples the processes for so many seconds.

    With `may_signal`, those that may not be read are asked to write their own stacks.
    """
    watch = _Watch(list_members)
    watch.read()
    errors = {pid: spy.refusal(pid) if is_python(pid) else NOT_PYTHON for pid in watch.processes}
    readable = {pid for pid, error in errors.items() if not error}
    roots = [
        pid for pid in watch.processes if pid in readable and not watch.is_below(pid, readable)
    ]
    rate = spy.sampling_rate(len(readable), seconds)
    with ThreadPoolExecutor(MOST_SPIES) as pool:
        spies = {pid: pool.submit(spy.sample, pid, seconds, rate) for pid in roots[:MOST_SPIES]}
        watch.go_on(seconds)
    threads, failure = _collected(spies)
    if may_signal:
        threads |= on_request.ask(pid for pid, e in errors.items() if e not in (None, NOT_PYTHON))
    lines = SourceLines()
    found = []
    for pid, process in watch.described().items():
        process = process._replace(stack_error=errors.get(pid) or failure)
        if pid in threads:
            reader = pid if pid in watch.members else process.ppid
            process = with_stacks(process, threads[pid], partial(lines.line, reader))
        if pid in watch.members or process.spots:
            found.append(process)
    return NodeLook(node, round(time.time(), 1), seconds, tuple(found), watch.cpus())


def _collected(spies: Mapping[int, Future[dict[int, Threads]]]) -> tuple[dict[int, Threads], str]:
    """Returns the stacks by pid, and the reason to give for a process that has none."""
    threads: dict[int, Threads] = {}
    failure = "py-spy found no stack in it"
    for future in spies.values():
        try:
            threads |= future.result()
        except SourceError as error:
            failure = str(error)
    return threads, failure


class _Watch:
    """Reads /proc over and over while py-spy samples."""

    def __init__(self, list_members: ListMembers) -> None:
        self._list_members = list_members
        self._activities = Activities()
        self._waits: dict[int, Counter[str | None]] = defaultdict(Counter)
        self._skipped: set[int] = set()
        self.members: Mapping[int, Stat] = {}
        self.processes: dict[int, ProcessLook] = {}  # with those that have ended meanwhile

    def read(self) -> None:
        listed = {pid: stat for pid, stat in self._list_members().items() if not stat.is_zombie}
        for pid, stat in listed.items():
            if pid not in self.processes and pid not in self._skipped:
                if is_gpuview(pid) or len(self.processes) >= MOST_PROCESSES:
                    self._skipped.add(pid)
                else:
                    self.processes[pid] = identify(pid, stat)
        self.members = {pid: stat for pid, stat in listed.items() if pid in self.processes}
        self._activities.note(self.members)
        for pid, stat in self.members.items():
            self._waits[pid][waiting_on(pid, stat)] += 1

    def go_on(self, seconds: int) -> None:
        end = time.monotonic() + seconds
        while (left_s := end - time.monotonic()) > 0:
            time.sleep(min(left_s, max(1 / READINGS, seconds / MOST_READINGS)))
            self.read()

    def is_below(self, pid: int, ancestors: set[int]) -> bool:
        while pid in self.processes:
            if (pid := self.processes[pid].ppid) in ancestors:
                return True
        return False

    def described(self) -> dict[int, ProcessLook]:
        found = {}
        for pid, process in self.processes.items():
            ((usual_wait, _),) = self._waits[pid].most_common(1)
            process = self._activities[pid].described(process)._replace(waiting_on=usual_wait)
            found[pid] = process if pid in self.members else process._replace(state="ended")
        return found

    def cpus(self) -> int | None:
        """Returns on how many CPUs the processes may run, leaving out those that start others."""
        allowed: set[int] = set()
        parents = {stat.ppid for stat in self.members.values()}
        for pid in self.members.keys() - parents:
            with contextlib.suppress(OSError):
                allowed |= os.sched_getaffinity(pid)
        return len(allowed) or None
