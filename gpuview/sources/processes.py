"""Reads this host's processes through psutil, and sends signals to them."""

import contextlib
import os
import time
from collections.abc import Sequence
from signal import Signals
from typing import NamedTuple

import psutil

from gpuview.model.backend import Outcome
from gpuview.model.gpu import TRACE_LENGTH, ProcessSample
from gpuview.model.process import HostReading, Process, ProcessQuery
from gpuview.model.secrets import masked
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.process_jobs import JobFinder, ancestors
from gpuview.sources.procfs import (
    LONGEST_COMMAND,
    TICKS_PER_S,
    CpuRate,
    Stat,
    container_in,
    read_proc,
    read_rss_bytes,
    read_stat,
)
from gpuview.sources.users import user_name

IDENTITY_EVERY_S = 20  # a process may exec, retitle itself or be adopted by a job
DRIVER_DEVICE = "/dev/nvidiactl"

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed in the kernel


def open_reader(_context: SourceContext) -> Reader[ProcessQuery, HostReading]:
    return Processes(JobFinder()).read


class _Tracked(NamedTuple):
    handle: psutil.Process
    cpu: CpuRate
    identity: Process
    trusted_until_age_s: float


class Processes:
    def __init__(self, jobs: JobFinder) -> None:
        self._jobs = jobs
        self._tracked: dict[int, _Tracked] = {}
        self._host_cpu = CpuRate()
        self._samples: dict[int, tuple[ProcessSample, ...]] = {}

    def read(self, query: ProcessQuery) -> HostReading:
        pids = query.gpu_pids | set(psutil.pids() if query.everything else ())
        pids |= query.details_of
        self._tracked = {pid: known for pid, known in self._tracked.items() if pid in pids}
        found = {}
        in_container = _is_in_container()
        for pid in sorted(pids):
            on_gpu = pid in query.gpu_pids
            process = self._read(pid, on_gpu, in_container)
            if on_gpu or not process.unseen:
                found[pid] = process
        self._trace(found, query)
        for pid in query.details_of & self._tracked.keys():
            found[pid] = self._detailed(found[pid])
        memory = psutil.virtual_memory()
        times = psutil.cpu_times()
        busy_s = times.user + times.nice + times.system + times.irq + times.softirq
        cpu_pct = self._host_cpu.update(busy_s / (psutil.cpu_count() or 1))
        return HostReading(
            found,
            cpu_pct=cpu_pct and min(cpu_pct, 100),
            mem_used_bytes=memory.total - memory.available,
            mem_total_bytes=memory.total,
            load=os.getloadavg()[0],
            own_job=self._jobs.own_job,
        )

    def _read(self, pid: int, on_gpu: bool, in_container: bool) -> Process:
        try:
            if on_gpu and in_container and _has_no_gpu_open(pid):
                return Process(pid, unseen="in another pid namespace")
            return self._measure(pid)
        except (psutil.Error, OSError):
            self._tracked.pop(pid, None)
            if on_gpu and _is_hidden(pid):
                return Process(pid, job=self._jobs.of_hidden(pid), unseen="hidden from you")
            return Process(pid, unseen="ended, or in another pid namespace")

    def _measure(self, pid: int) -> Process:
        if not (stat := read_stat(pid)):
            raise ProcessLookupError
        since_boot_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        elapsed_s = max(0, since_boot_s - stat.start_ticks / TICKS_PER_S)
        # A new process is read again sooner: until its exec is over, it has its parent's command.
        until = elapsed_s + min(elapsed_s, IDENTITY_EVERY_S)
        known = self._tracked.get(pid)
        if not known or known.identity.start_ticks != stat.start_ticks:
            handle = psutil.Process(pid)
            known = _Tracked(handle, CpuRate(), self._identify(handle, stat), until)
        elif elapsed_s > known.trusted_until_age_s:
            known = _Tracked(known.handle, known.cpu, self._identify(known.handle, stat), until)
        self._tracked[pid] = known
        return known.identity._replace(
            started=time.time() - elapsed_s,
            elapsed_s=elapsed_s,
            cpu_pct=known.cpu.update(stat.cpu_s),
            rss_bytes=read_rss_bytes(pid),
        )

    def _identify(self, handle: psutil.Process, stat: Stat) -> Process:
        cgroup = read_proc(handle.pid, "cgroup")
        try:
            command = " ".join(handle.cmdline()).strip()
        except psutil.ZombieProcess:
            command = ""
        return Process(
            handle.pid,
            start_ticks=stat.start_ticks,
            user=user_name(handle.uids().real),
            command=clean(masked(command[:LONGEST_COMMAND]) or f"[{handle.name()}]"),
            job=self._jobs.of(handle, stat.ppid, cgroup),
            container=container_in(cgroup),
        )

    def _trace(self, found: dict[int, Process], query: ProcessQuery) -> None:
        """Adds a sample to the history of each of the few processes that may be graphed."""
        now = time.time()
        self._samples = {
            pid: (
                *self._samples.get(pid, ())[1 - TRACE_LENGTH :],
                ProcessSample(now, process.rss_bytes, process.cpu_pct),
            )
            for pid, process in found.items()
            if pid in query.gpu_pids or pid in query.details_of
        }

    def _detailed(self, process: Process) -> Process:
        handle = self._tracked[process.pid].handle
        folder = None
        parents = []
        with contextlib.suppress(psutil.Error):
            folder = clean(handle.cwd()) or None
        with contextlib.suppress(psutil.Error):
            for parent in ancestors(handle):
                parents.append((parent.pid, clean(parent.name())))
        samples = self._samples[process.pid]
        return process._replace(folder=folder, parents=tuple(parents), samples=samples)


def _is_hidden(pid: int) -> bool:
    """Returns whether the pid is a live process that we may not signal.

    Under hidepid, the null signal still shows whether a process exists.
    """
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_in_container() -> bool:
    """Returns whether gpuview runs in a pid namespace of its own, with the NVIDIA driver's device.

    There NVML may give a pid of the host, which in the container is some other process.
    """
    try:
        is_hosts = os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
    except OSError:
        return False
    return not is_hosts and os.path.exists(DRIVER_DEVICE)


def _has_no_gpu_open(pid: int) -> bool:
    try:
        with os.scandir(f"/proc/{pid}/fd") as files:
            return not any(os.readlink(file).startswith("/dev/nvidia") for file in files)
    except OSError:
        return False


def send_signal(processes: Sequence[Process], signal: Signals) -> list[Outcome]:
    return [_signal_one(process, signal) for process in processes]


def _signal_one(process: Process, signal: Signals) -> Outcome:
    pid = process.pid
    if pid <= 1 or process.start_ticks is None:
        return Outcome(False, f"{pid}: not signalled, as it cannot be verified or is init")
    if not (stat := read_stat(pid)) or stat.start_ticks != process.start_ticks:
        return Outcome(False, f"{pid}: not signalled, as that process has ended")
    try:
        os.kill(pid, signal)
    except OSError as error:
        return Outcome(False, f"{pid}: {error.strerror}")
    return Outcome(True, f"{pid}: sent {signal.name}")
