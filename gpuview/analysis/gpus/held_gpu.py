"""One GPU with everything known about it: who holds it, and what it is doing."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuview.model.finding import Finding, Severity, is_surely_hung, worst_trouble
from gpuview.model.gpu import Gpu, GpuProcess, Trace
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import NodeId
from gpuview.model.process import Process
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings

GpuState = Literal["free", "used", "idle", "reserved", "down", "faulty", "lost"]
BROKEN = ("faulty", "lost")


class ProcessRow(NamedTuple):
    """A process on one GPU, or on none."""

    pid: int | None
    process: Process | None  # None until it has been looked up
    job: Job | None = None
    job_id: str | None = None
    gpu: Gpu | None = None
    use: GpuProcess | None = None
    serial: int = 0  # tells apart rows that have no pid
    node: str | None = None
    findings: tuple[Finding, ...] = ()  # of its GPU

    @property
    def process_key(self) -> tuple[str | None, int | None, int]:
        """Returns a key that is the same in every row of a process that is on several GPUs."""
        return self.node, self.pid, self.serial

    @property
    def user(self) -> str | None:
        return (self.process and self.process.user) or (self.job.user if self.job else None)


class HeldGpu(NamedTuple):
    """A GPU or MIG slice, held or not, with its reading, state, holders and findings."""

    node: str
    reading: Gpu  # only its index is known where nothing measures it
    state: GpuState | None  # None where nobody can tell whether it is free
    type: str = UNKNOWN_TYPE
    jobs: tuple[Job, ...] = ()
    job_ids: tuple[str, ...] = ()  # also of jobs that the scheduler does not show
    users: tuple[str, ...] = ()
    slot: int | None = None  # the scheduler's index
    inferred: bool = False  # its job is known only from an index that may be another GPU's
    idle_s: float | None = None
    findings: tuple[Finding, ...] = ()
    processes: tuple[ProcessRow, ...] = ()
    report: NodeReport | None = None  # where its reading comes from
    cluster: str | None = None

    @property
    def node_id(self) -> NodeId:
        return self.cluster, self.node

    @property
    def trouble(self) -> Severity | None:
        if self.state == "down" or self.state in BROKEN:
            return "bad"
        return worst_trouble(self.findings) if self.findings else None

    @property
    def is_sick(self) -> bool:
        """Returns whether the GPU's hardware has a serious fault, whatever the state of its job."""
        return any((each.kind, each.severity) == ("hardware", "bad") for each in self.findings)

    @property
    def is_hung(self) -> bool:
        return is_surely_hung(self.findings)

    @property
    def is_held(self) -> bool:
        return self.state in ("used", "idle")

    def was_read_during(self, jobs: Iterable[Job]) -> bool:
        """Returns whether its reading was taken after all of these jobs had started."""
        report = self.report
        return report is not None and all(report.taken_at >= (job.start or 0) for job in jobs)

    def shows_use_by(self, jobs: Iterable[Job]) -> bool:
        """Returns whether its reading may be attributed to these jobs, which hold it."""
        return not self.inferred and self.was_read_during(jobs)


def idle_seconds(trace: Trace, held_since: float | None, settings: Settings) -> float | None:
    """Returns how long the GPU has been idle, or None if the settings do not yet call it idle.

    This blames a user, so only measured time within the holder's own run counts.
    """
    if trace.quiet_since is None or not trace.samples or held_since is None:
        return None
    since = max(trace.quiet_since, held_since)
    seconds = trace.samples[-1].time - since
    enough = trace.latest(settings.idle_min_samples)
    if len(enough) < settings.idle_min_samples or enough[0].time < since:
        return None
    return seconds if seconds >= settings.idle_after_s else None
