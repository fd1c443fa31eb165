"""What `gpuview record` kept of one run on one node."""

from collections.abc import Callable
from typing import NamedTuple

from gpuview.model.gpu import Gpu
from gpuview.model.job import Job
from gpuview.model.stacks import KeptLooks

CLOCK_SKEW_S = 30  # between a node and its scheduler; a requeued job waits longer than this
# The endings of the files that a recorder saves before it stops its job.
EVIDENCE = ".evidence.json"
LOG_TAIL = ".tail.log"
STOPPING = "the job has been hung"  # how the recorder's line in the log begins, when it stops one


class RecordingName(NamedTuple):
    """The parts of a recording's file name."""

    scheduler: str
    cluster: str  # empty where the scheduler gives none
    raw_id: str
    node: str
    started: int

    def is_of(self, run: Job) -> bool:
        if (self.scheduler, self.raw_id) != (run.scheduler, run.raw_id) or run.start is None:
            return False
        is_same_cluster = not (self.cluster and run.cluster) or self.cluster == run.cluster.lower()
        has_ended = run.end is not None and run.state != "RUNNING"
        is_later = has_ended and self.started > (run.end or 0) + CLOCK_SKEW_S
        return is_same_cluster and self.started >= run.start - CLOCK_SKEW_S and not is_later


def can_read_recordings(me: str, user: str) -> bool:
    return me in (user, "root")


class OwnedId(NamedTuple):
    """Names a job whose recordings are wanted."""

    user: str
    raw_id: str


class StopRule(NamedTuple):
    """When a recorder stops a job that hangs."""

    after_s: float | None = None  # None: never
    requeues: bool = False


class Outlets(NamedTuple):
    """What a recorder lends to whatever acts on its job's verdict."""

    name: RecordingName
    keep: Callable[[str, str], str]  # saves a file beside the recording: its ending, and its text
    say: Callable[[str], None]  # writes one line to the job's log


class RecordedGpu(NamedTuple):
    reading: Gpu  # the last one, with earlier samples and Xids as far as they were read
    measured_s: float
    busy_s: float  # the measured time, weighted by utilisation
    mem_peak_bytes: int | None


class HostSample(NamedTuple):
    """The CPU time and memory of all the job's processes on one node, at one moment."""

    time: float
    cpu_s: float  # since they started
    mem_bytes: int


class Recording(NamedTuple):
    name: RecordingName
    gpus: tuple[RecordedGpu, ...]
    host: tuple[HostSample, ...]  # never empty
    mem_peak_bytes: int  # the largest of the samples
    cgroup_peak_bytes: int | None = None  # the kernel's own peak, with the page cache
    open_logs: tuple[str, ...] = ()  # the paths of logs that its processes had open
    stacks: KeptLooks = KeptLooks()
    pids: tuple[int, ...] = ()  # of its first processes
    owner: str | None = None  # of the file, if root read it; other users read only their own

    @property
    def last(self) -> HostSample:
        return self.host[-1]


class SeriesQuery(NamedTuple):
    """Asks for samples over a whole run, or over the last so many seconds of all runs."""

    raw_id: str | None = None
    window_s: int | None = None
    user: str | None = None  # whose run it is


class LiveUsage(NamedTuple):
    """What the scheduler measures of a running job's present steps."""

    cpu_s: float | None = None
    busy_cpus: float | None = None  # since the answer before this one
    mem_bytes: int | None = None
    mem_has_page_cache: bool = False
    gpu_util_pct: float | None = None  # the mean of its GPUs
    gpu_mem_bytes: int | None = None  # on all of them


class LiveUsageQuery(NamedTuple):
    raw_id: str
    gpus: int
