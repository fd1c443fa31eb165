"""Finds which job a process belongs to, without root."""

import contextlib
import glob
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import psutil

from gpuview.model.hostlist import short_name
from gpuview.model.process import JobRef
from gpuview.model.snapshot import SourceError
from gpuview.sources.procfs import read_proc
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.slurm.listpids import list_pids

LISTPIDS_EVERY_S = 5

# Anchored on Slurm's own folder: a user may name a cgroup of their own 'job_12'.
_SLURM_CGROUP = re.compile(r"/(?:slurm[^/\n]*/uid_\d+|[^/\n]*slurmstepd\.scope)/(?:job_(\d+))?")
_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")
_SHEPHERD_TITLE = re.compile(r"sge_shepherd-(\d+)")


def ancestors(process: psutil.Process) -> Iterator[psutil.Process]:
    while parent := process.ppid():
        process = psutil.Process(parent)
        yield process


def slurm_cgroup_job(cgroup: str) -> str | None:
    """Returns the raw Slurm job id in the text of /proc/PID/cgroup, or None outside Slurm.

    It returns '' where the path is Slurm's but holds no id, as in Slurm 26.05.
    """
    lines = [line for line in cgroup.splitlines() if "/user@" not in line]
    found = [match[1] or "" for line in lines if (match := _SLURM_CGROUP.search(line))]
    return max(found, default=None)


class JobFinder:
    def __init__(self, listpids: Callable[[], Mapping[int, str]] = list_pids) -> None:
        self._listpids = listpids
        self._listed: Mapping[int, str] = {}
        self._listed_at: float | None = None
        self._jobless = (-1, 0.0)  # the last parent pid found to be in no job, and when

    @cached_property
    def own_job(self) -> JobRef | None:
        return self.of(psutil.Process(), os.getppid(), read_proc(os.getpid(), "cgroup"))

    def of(self, process: psutil.Process, ppid: int, cgroup: str) -> JobRef | None:
        raw_id = slurm_cgroup_job(cgroup)
        if raw_id:
            return JobRef("slurm", raw_id)
        if raw_id == "" and (listed := self.of_hidden(process.pid)):
            return listed
        with contextlib.suppress(psutil.Error):
            return self._by_ancestors(process, ppid)
        return None

    def of_hidden(self, pid: int) -> JobRef | None:
        now = time.monotonic()
        due = self._listed_at is None or now - self._listed_at > LISTPIDS_EVERY_S
        if due:
            self._listed = self._listpids()
            self._listed_at = now
        return JobRef("slurm", self._listed[pid]) if pid in self._listed else None

    def _by_ancestors(self, process: psutil.Process, ppid: int) -> JobRef | None:
        child = process
        now = time.monotonic()
        if self._jobless[0] == ppid and now - self._jobless[1] < 1:
            return None  # a job's many workers have the same ancestors
        for parent in ancestors(process):
            name = parent.name()
            # Any user can give a process such a name, so it must also have root's uid.
            if name.startswith(("slurmstepd", "sge_shepherd")) and 0 in parent.uids():
                title = " ".join(parent.cmdline())
                if name.startswith("sge_shepherd"):
                    raw_id = self._shepherd_job(parent.pid, title, child)
                    return JobRef("sge", raw_id) if raw_id else None
                step = _STEP_TITLE.match(title)
                return self.of_hidden(process.pid) or (JobRef("slurm", step[1]) if step else None)
            child = parent
        self._jobless = ppid, now
        return None

    def _shepherd_job(self, pid: int, title: str, child: psutil.Process) -> str | None:
        """Returns the id of the Grid Engine job that an sge_shepherd process runs.

        The spool is tried first, because it names the array task too. Next comes the process title,
        from which Debian's wrapper drops the number, and last the child's environment.
        """
        if self._active_jobs:
            with contextlib.suppress(OSError):
                for name in glob.glob("*/pid", root_dir=self._active_jobs):
                    with open(f"{self._active_jobs}/{name}", "rb") as file:
                        if file.read().strip() == b"%d" % pid:
                            return _sge_id(*os.path.dirname(name).partition(".")[::2])
        if match := _SHEPHERD_TITLE.search(title):
            return match[1]
        own = child.environ()  # readable for my own jobs only
        return _sge_id(own.get("JOB_ID", ""), own.get("SGE_TASK_ID", ""))

    @cached_property
    def _active_jobs(self) -> str | None:
        """Returns the path of this host's active_jobs folder in Grid Engine's spool, or None.

        qconf is refused on a host that is not an admin host, so there the usual places are tried.
        """
        root = os.environ.get("SGE_ROOT", "")
        cell = os.environ.get("SGE_CELL", "default")
        spools = [f"{root}/{cell}/spool", "/var/spool/gridengine/execd"]
        with contextlib.suppress(SourceError):
            config = SGE_COMMANDS.output("qconf", "-sconf", timeout_s=3)
            spools = re.findall(r"^execd_spool_dir\s+(\S+)", config, re.MULTILINE) or spools
        folders = (f"{spool}/{short_name(socket.gethostname())}/active_jobs" for spool in spools)
        return next((folder for folder in folders if os.path.isdir(folder)), None)


def _sge_id(number: str, task: str) -> str | None:
    if not number.isdecimal():
        return None
    return f"{number}.{task}" if task.isdecimal() else number
