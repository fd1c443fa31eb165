"""Everything that is known at one moment. The join makes it, and every view reads it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuview.analysis.cluster import GpuNodes
from gpuview.analysis.diagnosis.evidence import Evidence
from gpuview.analysis.jobs import JobTables
from gpuview.analysis.local import LocalNode
from gpuview.analysis.news import News
from gpuview.analysis.readings import GpusByNode
from gpuview.analysis.schedule import Schedule
from gpuview.analysis.timeline import Past
from gpuview.analysis.waiting import Waiting
from gpuview.model import roles
from gpuview.model.finding import Finding
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import JobKey, JobRow, LogPlace
from gpuview.model.node import NodeId
from gpuview.model.plan import PlanQuery
from gpuview.model.readings import Frame, WatchQuery
from gpuview.model.record import Record
from gpuview.model.settings import Settings
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source

if TYPE_CHECKING:
    from gpuview.analysis.planning.plan import PlanRow
    from gpuview.model.log_scan import ScanQuery


class Step(NamedTuple):
    """A step of the last join, which the next one reuses if the inputs are the same."""

    inputs: tuple[object, ...]
    result: Any
    bug: str | None = None


class MyLogs(NamedTuple):
    """What a view may ask about my logs. The join works it out, since views ask very often."""

    places: Mapping[JobKey, LogPlace] = {}  # that are remembered
    told: frozenset[LogPlace] = frozenset()  # by the queues now
    running: frozenset["ScanQuery"] = frozenset()
    failed: Mapping[HistoryQuery, frozenset["ScanQuery"]] = {}


class ClusterState(Record, kw_only=True):
    """The result of one join."""

    me: str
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
    runs: Mapping[HistoryQuery, Sequence[JobRow]] = {}
    capacity: Mapping[HistoryQuery, Sequence[JobRow]] = {}
    failing_nodes: Mapping[NodeId, Finding] = {}
    stranded_gpus: Mapping[NodeId, Finding] = {}
    plans: Mapping[PlanQuery, "Sequence[PlanRow] | None"] = {}
    news: News = News()
    evidence: Evidence = Evidence()
    my_logs: MyLogs = MyLogs()
    my_raw_ids: frozenset[str] = frozenset()  # of my running jobs
    remote: Mapping[Source[Any, Any], GpusByNode] = {}  # however old
    probes: Mapping[WatchQuery, GpusByNode] = {}
    past: Past = Past()
    frames: tuple[Frame, ...] = ()  # the samples that gpuview has taken itself since it started

    steps: Mapping[Hashable, Step] = {}

    @property
    def bugs(self) -> list[str]:
        """A step that failed has left its part of the state empty."""
        return [step.bug for step in self.steps.values() if step.bug]

    @property
    def gpu_pids(self) -> frozenset[int]:
        reading = self.snapshots.first(roles.LOCAL_GPUS).data
        return reading.pids if reading else frozenset()
