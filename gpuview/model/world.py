"""Everything that is known at one moment: the input of every join, table and report."""

from dataclasses import dataclass, field
from typing import Any

from gpuview.model.gpu import NodeReading
from gpuview.model.job import Job, Queue, WaitFacts
from gpuview.model.log import LogText
from gpuview.model.node import Grid, Node, Partitions
from gpuview.model.process import HostReading
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, Snapshot

_NOT_YET: Snapshot[Any] = Snapshot()


@dataclass(frozen=True, eq=False)
class World:
    me: str
    hostname: str
    now: float
    settings: Settings = field(default_factory=Settings)
    demo: bool = False

    # One snapshot for each source, under that source's name.
    nvml: Snapshot[NodeReading] = _NOT_YET
    processes: Snapshot[HostReading] = _NOT_YET
    slurm: Snapshot[Queue] = _NOT_YET
    slurm_mine: Snapshot[Queue] = _NOT_YET
    slurm_nodes: Snapshot[Listing[Node]] = _NOT_YET
    slurm_partitions: Snapshot[Partitions] = _NOT_YET
    slurm_wait: Snapshot[WaitFacts] = _NOT_YET
    slurm_history: Snapshot[Listing[Job]] = _NOT_YET
    sge: Snapshot[Grid] = _NOT_YET
    sge_history: Snapshot[Listing[Job]] = _NOT_YET
    log: Snapshot[LogText] = _NOT_YET

    def snapshot(self, source: str) -> Snapshot[object]:
        found: Snapshot[object] = getattr(self, source)
        return found

    @property
    def has_no_sources(self) -> bool:
        return self.nvml.status == self.slurm.status == self.sge.status == "absent"
