"""Looks at a job of mine, or at one process with its relatives, on this node."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Mapping

import psutil

from gpuview.model.snapshot import SourceError
from gpuview.model.stacks import BRIEF_LOOK_S, LookQuery, NodeLook
from gpuview.schedulers.dialects import DIALECTS
from gpuview.sources.job_environment import job_marks, own_job
from gpuview.sources.job_processes import JobProcesses
from gpuview.sources.procfs import Stat, read_proc, read_stat
from gpuview.sources.stacks.identity import is_python
from gpuview.sources.stacks.look import ListMembers, look


def look_here(query: LookQuery) -> NodeLook:
    if query.pid is not None:
        members = _relatives_of(query.pid)
    elif query.scheduler:
        members = JobProcesses(job_marks(query.scheduler, query.raw_id, query.nodes[0])).listed
    else:
        members = _processes_with_id(query.raw_id)
    return look(query.nodes[0], members, query.seconds, may_signal=query.seconds == BRIEF_LOOK_S)


def _processes_with_id(raw_id: str) -> ListMembers:
    """Lists the processes of whichever scheduler's job has this id here."""
    for scheduler in DIALECTS:
        if (job := JobProcesses(job_marks(scheduler, raw_id))).listed():
            return job.listed
    raise SourceError(f"no process of yours on this node belongs to a job {raw_id}")


def _relatives_of(pid: int) -> ListMembers:
    """Lists the process's family from its oldest Python ancestor on, which may launch ranks."""
    try:
        eldest = psutil.Process(pid)
        if eldest.uids().real != os.getuid():
            raise SourceError(f"process {pid} is not yours")
        while (parent := eldest.parent()) and _may_launch(parent):
            eldest = parent
    except (psutil.Error, ValueError, OverflowError):
        raise SourceError(f"there is no process {pid}") from None

    def listed() -> Mapping[int, Stat]:
        family = []
        with contextlib.suppress(psutil.Error):
            family = [eldest, *eldest.children(recursive=True)]
        stats = ((each.pid, stat) for each in family if (stat := read_stat(each.pid)))
        return dict(sorted(stats, key=lambda item: (item[1].start_ticks, item[0])))

    return listed


def _may_launch(process: psutil.Process) -> bool:
    """Returns whether it is mpirun or a Python program, but not one that runs gpuview too."""
    if process in psutil.Process().parents() or process.uids().real != os.getuid():
        return False
    return bool(re.match("mpirun|mpiexec|prterun", process.name())) or (
        is_python(process.pid) and "jupyter" not in read_proc(process.pid, "cmdline")
    )


def serve(seconds: int) -> int:
    """Prints a look at the job in whose step it runs, unless stdin closes first.

    It always returns 0, so that the step is recorded as COMPLETED.
    """
    is_done = threading.Event()

    def wait_for_stdin() -> None:
        with contextlib.suppress(OSError):
            os.read(sys.stdin.fileno(), 1)
        is_done.set()

    def print_look() -> None:
        from gpuview.sources.stacks.files import as_lines

        try:
            if job := own_job(os.environ, 0):
                members = JobProcesses(job.marks, read_proc(os.getpid(), "cgroup")).listed
                taken = look(job.name.node, members, seconds, may_signal=seconds == BRIEF_LOOK_S)
                print(as_lines(taken), end="", flush=True)
        finally:
            is_done.set()

    for work in (wait_for_stdin, print_look):
        threading.Thread(target=work, daemon=True).start()
    is_done.wait()
    return 0
