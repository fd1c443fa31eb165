"""Everything that is known at one moment. The join makes it, and every view reads it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuview.analysis.cluster import GpuNodes
from gpuview.analysis.diagnosis.evidence import Evidence
from gpuview.analysis.diagnosis.logs import MyLogs
from gpuview.analysis.jobs import JobTables
from gpuview.analysis.local import LocalNode
from gpuview.analysis.news import News
from gpuview.analysis.readings import GpusByNode
from gpuview.analysis.schedule import Schedule
from gpuview.analysis.timeline import Past
from gpuview.analysis.waiting import Waiting
from gpuview.model import roles
from gpuview.model.finding import Finding
from gpuview.model.history import HistoryQuery
from gpuview.model.job import JobRow
from gpuview.model.node import NodeId
from gpuview.model.plan import PlanQuery
from gpuview.model.readings import Frame, WatchQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source

if TYPE_CHECKING:
    from gpuview.analysis.planning.plan import PlanRow


class Step(NamedTuple):
    """A step of the last join, which the next one reuses if the inputs are the same."""

    inputs: tuple[object, ...]
    result: Any
    bug: str | None = None


# Compared by identity: a reactive compares on assignment, and there may be 100,000 jobs.
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterState:
    """The result of one join."""

    me: str
    hostname: str
    settings: Settings
    demo: bool = False
    now: float
    snapshots: Snapshots  # what each source answered, and its status

    schedule: Schedule = field(default_factory=Schedule)
    local: LocalNode = field(default_factory=LocalNode)
    nodes: GpuNodes = field(default_factory=GpuNodes)
    jobs: JobTables = field(default_factory=JobTables)
    waiting: Waiting = field(default_factory=Waiting)
    has_jobs_at_limits: bool = False
    runs: Mapping[HistoryQuery, Sequence[JobRow]] = field(default_factory=dict)
    capacity: Mapping[HistoryQuery, Sequence[JobRow]] = field(default_factory=dict)
    failing_nodes: Mapping[NodeId, Finding] = field(default_factory=dict)
    stranded_gpus: Mapping[NodeId, Finding] = field(default_factory=dict)
    plans: Mapping[PlanQuery, "Sequence[PlanRow] | None"] = field(default_factory=dict)
    news: News = field(default_factory=News)
    evidence: Evidence = field(default_factory=Evidence)
    my_logs: MyLogs = field(default_factory=MyLogs)
    my_raw_ids: frozenset[str] = frozenset()  # of my running jobs
    remote: Mapping[Source[Any, Any], GpusByNode] = field(default_factory=dict)  # however old
    probes: Mapping[WatchQuery, GpusByNode] = field(default_factory=dict)
    past: Past = field(default_factory=Past)
    frames: tuple[Frame, ...] = ()  # the samples that gpuview has taken itself since it started

    steps: Mapping[Hashable, Step] = field(default_factory=dict)

    @property
    def bugs(self) -> list[str]:
        """A step that failed has left its part of the state empty."""
        return [step.bug for step in self.steps.values() if step.bug]

    @property
    def gpu_pids(self) -> frozenset[int]:
        reading = self.snapshots.first(roles.LOCAL_GPUS).data
        return reading.pids if reading else frozenset()
