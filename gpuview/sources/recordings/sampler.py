"""Turns the readings of a job's GPUs and processes into the lines of its recording."""

import os
from collections.abc import Iterator, Mapping

from gpuview.model.gpu import Gpu, NodeReading
from gpuview.model.power import does_work
from gpuview.model.snapshot import SourceError
from gpuview.model.units import MIB
from gpuview.sources.job_environment import granted_gpus, holds_no_gpu
from gpuview.sources.job_processes import JobProcesses
from gpuview.sources.nvml.node import Nvml
from gpuview.sources.procfs import read_proc
from gpuview.sources.recordings import lines
from gpuview.sources.recordings.lines import GpuLine, LogLine, PidLine, SampleLine, XidLine
from gpuview.sources.recordings.memory import JobMemory

LONGEST_STEP_S = 30  # the most time that one sample stands for, even after a suspension
MOST_LOGS = 64
MOST_PIDS = 64
PEAK_STEP_BYTES = 128 * MIB


def _cards_or_slices(node: NodeReading) -> list[Gpu]:
    return [unit for card in node.gpus for unit in card.slices or [card]]


def _mib(size: float | None) -> float | None:
    return None if size is None else size / MIB


class Sampler:
    def __init__(
        self, env: Mapping[str, str], processes: JobProcesses, quiet_below_pct: float
    ) -> None:
        self._processes = processes
        self._started = 0.0
        self._nvml = Nvml(quiet_below_pct, lists_processes=False)
        self._memory = JobMemory(read_proc(os.getpid(), "cgroup"))
        try:
            visible = _cards_or_slices(self._nvml.read())
        except SourceError:
            if not holds_no_gpu(env):
                raise
            visible = []  # a node with no driver still has CPUs and memory to record
        granted = granted_gpus(env, visible)
        if granted is None:
            self._nvml.release()
            self._nvml = Nvml(quiet_below_pct)
        self._own = set(granted or ())
        self.granted = sorted(self._own)
        self._places = {gpu.key: place for place, gpu in enumerate(visible)}
        self._totals = {key: GpuLine(place) for key, place in self._places.items()}
        self._mem_peak_bytes = 0
        self._cgroup_peak_bytes: int | None = None
        self._last_at: float | None = None
        self._last_xid_at = 0.0
        self._pids: set[int] = set()
        self._logs: set[str] = set()
        self.gpus_work = False  # at the latest sample
        indices = granted or {}
        self._header = lines.encode_header(
            [gpu._replace(index=indices.get(gpu.key, gpu.index)) for gpu in visible]
        )

    def begin(self, started: float, now: float) -> bytes:
        """Returns the header and first sample of a recording whose times count from `started`."""
        self._started = started
        return self._header + self.sample(now)

    def has_new_peak(self) -> bool:
        """Returns whether the cgroup's peak has risen enough to be worth a sample at once."""
        recorded = self._cgroup_peak_bytes or 0
        peak = self._memory.cgroup_peak_bytes() or 0
        return peak > recorded + max(PEAK_STEP_BYTES, recorded // 10)

    def sample(self, now: float) -> bytes:
        """Takes a sample, and returns its line after those for any new Xids and logs."""
        node = self._nvml.read() if self._places else NodeReading(())
        processes = self._processes
        processes.update()
        gpus = [gpu for gpu in _cards_or_slices(node) if gpu.key in self._places]
        self._own.update(
            gpu.key for gpu in gpus for use in gpu.processes or () if use.pid in processes.members
        )
        own = [gpu for gpu in gpus if gpu.key in self._own]
        self.gpus_work = any(map(does_work, own))
        step_s = (
            0
            if self._last_at is None
            else min(max(round(now) - round(self._last_at), 0), LONGEST_STEP_S)
        )
        mem_bytes = self._memory.used_bytes(processes.members)
        self._cgroup_peak_bytes = self._memory.cgroup_peak_bytes()
        self._mem_peak_bytes = max(self._mem_peak_bytes, mem_bytes)
        self._last_at = now
        sample = SampleLine(
            max(0, now - self._started),
            processes.cpu_s,
            mem_bytes / MIB,
            self._mem_peak_bytes / MIB,
            [self._gpu_line(gpu, step_s) for gpu in own],
            _mib(self._cgroup_peak_bytes),
        )
        logs = (LogLine(sample.time_s, path) for path in self._new_logs())
        pids = (PidLine(sample.time_s, pid) for pid in self._new_pids())
        new: list[lines.Line] = [*self._new_xids(node, own), *logs, *pids, sample]
        return b"".join(map(lines.encode, new))

    def _new_logs(self) -> list[str]:
        new = sorted(self._processes.open_logs() - self._logs)[: MOST_LOGS - len(self._logs)]
        self._logs.update(new)
        return new

    def _new_pids(self) -> list[int]:
        new = [pid for pid in self._processes.members if pid not in self._pids]
        new = new[: MOST_PIDS - len(self._pids)]
        self._pids.update(new)
        return new

    def _gpu_line(self, gpu: Gpu, step_s: float) -> GpuLine:
        before = self._totals[gpu.key]
        quiet_since = gpu.trace.quiet_since
        measured_s = 0 if gpu.util_pct is None else step_s
        peaks = (
            size for size in (before.mem_peak_mib, _mib(gpu.mem_used_bytes)) if size is not None
        )
        line = self._totals[gpu.key] = GpuLine(
            before.place,
            measured_s=before.measured_s + measured_s,
            busy_pct_s=before.busy_pct_s + measured_s * (gpu.util_pct or 0),
            quiet_since_s=None if quiet_since is None else max(0, quiet_since - self._started),
            mem_peak_mib=max(peaks, default=None),
            mem_mib=_mib(gpu.mem_used_bytes),
            nvlink_mib_per_s=_mib(gpu.nvlink_bytes_per_s),
            recovery_action=gpu.health.recovery_action,
            nvlinks_up=gpu.health.nvlinks_up,
            nvlinks_down=gpu.health.nvlinks_down,
            nvlink_new_errors=gpu.health.nvlink_new_errors,
            thermal_slowdown=gpu.health.thermal_slowdown or None,
            hardware_slowdown=gpu.health.hardware_slowdown or None,
            **{name: getattr(gpu, name) for name in lines.GPU_FIGURES},
        )
        return line

    def _new_xids(self, node: NodeReading, own: list[Gpu]) -> Iterator[XidLine]:
        """Yields a line for each new Xid on the job's GPUs.

        The driver reports the Xids of a MIG slice for its whole card.
        """
        seen_until = self._last_xid_at
        for gpu in own:
            for xid in node.gpus[gpu.index].xids:
                if xid.time > seen_until:
                    self._last_xid_at = xid.time
                    yield XidLine(max(0, xid.time - self._started), self._places[gpu.key], xid.code)
