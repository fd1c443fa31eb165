"""Everything that is known at one moment: the input of every join, table and report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuview.model.gpu import NodeReading
from gpuview.model.history import History, RunFacts
from gpuview.model.job import Job, Queue, WaitFacts
from gpuview.model.log import LogText
from gpuview.model.node import Grid, Node, Partitions
from gpuview.model.process import HostReading
from gpuview.model.readings import Frame, NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.units import HOUR

TELEMETRY = ("prometheus", "gpudash", "ssh")

_NOT_YET: Snapshot[Any] = Snapshot()


@dataclass(frozen=True, eq=False)
class World:
    me: str
    hostname: str
    now: float
    settings: Settings = field(default_factory=Settings)
    demo: bool = False
    timeline_s: int = HOUR  # how far back the timeline reaches
    seen: tuple[Frame, ...] = ()  # what gpuview has witnessed since it started

    # One snapshot for each source, under that source's name.
    nvml: Snapshot[NodeReading] = _NOT_YET
    processes: Snapshot[HostReading] = _NOT_YET
    slurm: Snapshot[Queue] = _NOT_YET
    slurm_mine: Snapshot[Queue] = _NOT_YET
    slurm_nodes: Snapshot[Listing[Node]] = _NOT_YET
    slurm_partitions: Snapshot[Partitions] = _NOT_YET
    slurm_wait: Snapshot[WaitFacts] = _NOT_YET
    slurm_run: Snapshot[RunFacts] = _NOT_YET
    slurm_history: Snapshot[History] = _NOT_YET
    sge: Snapshot[Grid] = _NOT_YET
    sge_history: Snapshot[History] = _NOT_YET
    slurm_past: Snapshot[Listing[Job]] = _NOT_YET
    prometheus: Snapshot[Listing[NodeReport]] = _NOT_YET
    prometheus_past: Snapshot[Listing[NodeReport]] = _NOT_YET
    prometheus_run: Snapshot[float] = _NOT_YET
    gpudash: Snapshot[Listing[NodeReport]] = _NOT_YET
    ssh: Snapshot[Listing[NodeReport]] = _NOT_YET
    watch: Snapshot[Listing[NodeReport]] = _NOT_YET
    versions: Snapshot[Mapping[str, str]] = _NOT_YET
    log: Snapshot[LogText] = _NOT_YET

    def snapshot(self, source: str) -> Snapshot[object]:
        found: Snapshot[object] = getattr(self, source)
        return found

    @property
    def has_no_sources(self) -> bool:
        names = ("nvml", "slurm", "sge", *TELEMETRY)
        return all(self.snapshot(name).status == "absent" for name in names)

    @property
    def has_no_scheduler(self) -> bool:
        return self.slurm_nodes.status == self.sge.status == "absent"
