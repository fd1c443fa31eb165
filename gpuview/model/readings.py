"""Readings of a node's GPUs, wherever they were taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.gpu import NodeReading, Sample
from gpuview.model.node import NodeId
from gpuview.model.process import HostReading
from gpuview.model.units import DAY, HOUR, MINUTE, WEEK, format_duration

WINDOWS = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": WEEK}
STEPS = {HOUR: 2 * MINUTE, 6 * HOUR: 15 * MINUTE, DAY: HOUR, WEEK: 6 * HOUR}


@dataclass(frozen=True)
class NodeReport:
    """A node's reading, with where and when it was taken."""

    node: str  # in short form and lower case
    origin: str  # the name of its source, for people
    taken_at: float
    reading: NodeReading
    host: HostReading | None = None  # only a probe sees processes
    alias: str | None = None  # another name that the scheduler may know it by
    cluster: str | None = None  # where the source knows it
    pci_order: bool = True  # False where the indices are really device numbers
    step_s: float = 0  # each of its past samples is the mean over this many seconds
    max_age_s: float = 5 * MINUTE  # for how long it counts as current
    from_driver: bool = False  # read from NVML itself, which lists the processes on each GPU
    named_by_user: bool = False  # if so, the node is shown even if no scheduler knows it
    of_jobs: bool = False  # it has only some jobs' GPUs, and names the job of each
    numbers_by_job: bool = False  # whether each job's GPUs are counted from 0

    def is_fresh(self, now: float) -> bool:
        return now - self.taken_at <= self.max_age_s


def too_old(reports: Sequence[NodeReport], now: float) -> str | None:
    """Returns a message if even the newest report is out of date, and otherwise None.

    A source can answer without an error and still have no recent data.
    """
    newest = max(reports, key=lambda report: report.taken_at, default=None)
    if newest is None or newest.is_fresh(now):
        return None
    age = f"is {format_duration(now - newest.taken_at)} old," if newest.taken_at else "is"
    return f"{newest.origin}'s newest reading {age} too old for the present"


class ExporterFacts(NamedTuple):
    name: str
    names_jobs: bool
    scrape_intervals_s: Mapping[str, float]  # by node; each target may have its own


class Frame(NamedTuple):
    """The samples of the whole cluster at one moment, by node and GPU label."""

    time: float
    samples: Mapping[tuple[NodeId, str], Sample]


class WatchQuery(NamedTuple):
    """A running Slurm job to start probes in."""

    job_id: str
    raw_id: str
    gpus_on: tuple[tuple[str, int], ...]
    node_count: int
    cluster: str | None = None
