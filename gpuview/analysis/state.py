"""Everything that is known at one moment. The join makes it, and every view reads it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuview.analysis.gpus.cluster import GpuNodes
from gpuview.analysis.gpus.local import LocalNode
from gpuview.analysis.gpus.readings import GpusByNode
from gpuview.analysis.gpus.timeline import Past
from gpuview.analysis.jobs import JobTables
from gpuview.analysis.news import News
from gpuview.analysis.placement.plan import PlanRow
from gpuview.analysis.placement.waiting import Waiting
from gpuview.analysis.schedule import Schedule
from gpuview.analysis.verdicts.gather import Collected
from gpuview.analysis.verdicts.hung_time import seconds_hung
from gpuview.model import roles
from gpuview.model.curves import CurveQuery
from gpuview.model.finding import Finding, is_surely_hung
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import JobKey, JobRow, LogPlace
from gpuview.model.log_scan import ScanQuery
from gpuview.model.node import NodeId
from gpuview.model.plan import PlanQuery
from gpuview.model.readings import Frame, WatchQuery
from gpuview.model.recording import OwnedId
from gpuview.model.settings import Settings
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source


@dataclass
class JoinStep:
    """A step of the last join, which the next one reuses if the inputs are the same."""

    inputs: tuple[object, ...]
    result: Any
    bug: str | None = None


class MyLogs(NamedTuple):
    """What a view may ask about my logs. The join works it out, since views ask very often."""

    paths_from_queue: frozenset[LogPlace] = frozenset()
    running: frozenset["ScanQuery"] = frozenset()
    curves: frozenset[CurveQuery] = frozenset()  # of those running jobs
    failed: Mapping[HistoryQuery, frozenset["ScanQuery"]] = {}


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterState:
    """The result of one join."""

    me: str
    other_user: str | None = None  # whose view of the cluster I have asked for
    hostname: str
    settings: Settings
    demo: bool = False
    now: float
    snapshots: Snapshots  # what each source answered, and its status

    schedule: Schedule = Schedule()
    local: LocalNode = LocalNode()
    nodes: GpuNodes = GpuNodes()
    jobs: JobTables = JobTables()
    waiting: Waiting = Waiting()
    has_jobs_at_limits: bool = False
    runs: Mapping[HistoryQuery, Sequence[JobRow]] = field(default_factory=dict)
    capacity: Mapping[HistoryQuery, Sequence[JobRow]] = field(default_factory=dict)
    failing_nodes: Mapping[NodeId, Finding] = field(default_factory=dict)
    stranded_gpus: Mapping[NodeId, Finding] = field(default_factory=dict)
    plans: Mapping[PlanQuery, "Sequence[PlanRow] | None"] = field(default_factory=dict)
    news: News = News()
    collected: Collected = Collected()  # the answers that tell of single jobs
    my_logs: MyLogs = MyLogs()
    recordable: frozenset[OwnedId] = frozenset()  # the running jobs whose recordings I may read
    remote: Mapping[Source[Any, Any], GpusByNode] = field(default_factory=dict)  # however old
    probes: Mapping[WatchQuery, GpusByNode] = field(default_factory=dict)
    past: Past = Past()
    frames: tuple[Frame, ...] = ()  # the samples that gpuview has taken itself since it started

    steps: Mapping[Hashable, JoinStep] = field(default_factory=dict)

    @property
    def for_user(self) -> str:
        """The user whose limits and jobs the answers are about. The rights stay those of `me`."""
        return self.other_user or self.me

    @property
    def bugs(self) -> list[str]:
        """The errors of the join's failed steps. Each has left its part of the state empty."""
        return [step.bug for step in self.steps.values() if step.bug]

    def hung_jobs(self) -> dict[JobKey, float]:
        """Returns the jobs that are hung beyond doubt, with the seconds that this has lasted."""
        return {
            row.job.key: seconds_hung(self.jobs.evidence_of(row.job, self.collected))
            for row in self.jobs.troubled()
            if is_surely_hung(row.findings)
        }

    @property
    def gpu_pids(self) -> frozenset[int]:
        reading = self.snapshots.first(roles.LOCAL_GPUS).data
        return reading.pids if reading else frozenset()
