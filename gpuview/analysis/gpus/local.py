"""Joins this node's GPU readings with its processes and jobs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import HeldGpu, ProcessRow
from gpuview.analysis.gpus.node_join import NodeJoin
from gpuview.analysis.gpus.readings import GpusByNode
from gpuview.analysis.schedule import Schedule
from gpuview.model.gpu import Gpu, NodeReading
from gpuview.model.hostlist import node_key
from gpuview.model.process import HostReading
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Snapshot

MAX_AGE_S = 130  # over two of the longest refresh intervals


class LocalNode(NamedTuple):
    reading: NodeReading | None = None
    host: HostReading | None = None
    gpus: tuple[HeldGpu, ...] = ()
    other_processes: tuple[ProcessRow, ...] = ()  # those on no GPU
    is_stale: bool = False

    @property
    def gpu_processes(self) -> list[ProcessRow]:
        return [row for gpu in self.gpus for row in gpu.processes]

    @property
    def current_readings(self) -> GpusByNode:
        return {self.gpus[0].node_id: self.gpus} if self.gpus and not self.is_stale else {}


def join_local(
    schedule: Schedule,
    settings: Settings,
    hostname: str,
    driver: Snapshot[NodeReading],
    host: HostReading | None,
    seen_by_others: Sequence[HeldGpu],
) -> LocalNode:
    report = NodeReport(
        node=node_key(hostname),
        origin="nvml",
        taken_at=driver.taken_at or 0,
        reading=_with_past(driver.data or NodeReading(()), seen_by_others),
        host=host,
        max_age_s=MAX_AGE_S,
        from_driver=True,
    )
    fresh = driver.status == "ok"
    node_join = NodeJoin(schedule, settings, schedule.local_node(hostname), report, fresh)
    on_gpus = report.reading.pids
    pids = host.processes if host else ()
    others = tuple(node_join.process_row(pid) for pid in pids if pid not in on_gpus)
    return LocalNode(driver.data, host, node_join.gpus(), others, is_stale=not fresh)


def _with_past(reading: NodeReading, seen_by_others: Sequence[HeldGpu]) -> NodeReading:
    """Returns the reading with each GPU's trace extended backwards from other sources.

    The driver's samples begin when gpuview starts; telemetry or a recording goes further back.
    """

    def extended(gpu: Gpu) -> Gpu:
        trace = gpu.trace
        for other in seen_by_others:
            if gpu.uuid and other.reading.uuid == gpu.uuid:
                trace = trace.preceded_by(other.reading.trace)
        return gpu._replace(trace=trace, slices=tuple(map(extended, gpu.slices)))

    return replace(reading, gpus=tuple(map(extended, reading.gpus))) if seen_by_others else reading
