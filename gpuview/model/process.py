"""The processes of this host, and its load."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.gpu import ProcessSample


class JobRef(NamedTuple):
    """The job that a process belongs to: Slurm's raw id, or Grid Engine's '12' or '12.3'."""

    scheduler: str
    raw_id: str


class Process(NamedTuple):
    pid: int
    started: float | None = None
    elapsed_s: float | None = None
    start_ticks: int | None = None  # with the pid, an identity that no clock change disturbs
    user: str | None = None
    command: str | None = None
    job: JobRef | None = None
    cpu_pct: float | None = None
    rss_bytes: int | None = None
    container: str | None = None
    unseen: str | None = None  # why nothing more is known
    # Only for a process whose details are asked for:
    folder: str | None = None
    parents: tuple[tuple[int, str], ...] = ()
    samples: tuple[ProcessSample, ...] = ()


class ProcessQuery(NamedTuple):
    gpu_pids: frozenset[int] = frozenset()
    everything: bool = False
    details_of: frozenset[int] = frozenset()

    def merged(self, other: "ProcessQuery") -> "ProcessQuery":
        return ProcessQuery(
            self.gpu_pids | other.gpu_pids,
            self.everything or other.everything,
            self.details_of | other.details_of,
        )


@dataclass(frozen=True)
class HostReading:
    """One reading of a host and of the processes that were asked for."""

    processes: Mapping[int, Process]
    cpu_pct: float | None = None
    mem_used_bytes: int | None = None
    mem_total_bytes: int | None = None
    load: float | None = None
    own_job: JobRef | None = None  # the job that gpuview itself runs in
    own_user: str | None = None  # the user under whose login the reading was taken
    names_every_job: bool = True  # if False, a process with no job may still be in one
