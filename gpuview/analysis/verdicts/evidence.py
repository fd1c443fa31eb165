"""All that a verdict on one job rests on. A part is None where it was not read."""

import math
from typing import Literal, NamedTuple

from gpuview.model.curves import Curve, RunSettings
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu
from gpuview.model.history import NodeEvent, Step
from gpuview.model.job import Job, Options, WaitFacts
from gpuview.model.log import NO_SUCH_FILE
from gpuview.model.log_scan import LogScan
from gpuview.model.recording import HostSample, LiveUsage
from gpuview.model.settings import Settings
from gpuview.model.stacks import NodeLook
from gpuview.model.xid import Xid
from gpuview.schedulers.dialects import DIALECTS

Part = Literal["gpus", "logs", "curves", "host", "steps", "nodes"]

_DEFAULTS = Settings()


class GpuEvidence(NamedTuple):
    """One of the job's GPUs, with its readings during the run."""

    node: str
    reading: Gpu  # the last one; its trace has the earlier ones
    origin: str  # the source's name, for people
    read_at: float
    step_s: float = 0  # each of its recent samples is the mean over so long
    idle_s: float | None = None  # while the job runs: for how long the GPU has counted as idle
    is_outdated: bool = False  # the job still runs, and its readings have stopped


class HostTrace(NamedTuple):
    """What the job's processes used on one node, by its recording."""

    node: str
    samples: tuple[HostSample, ...]  # never empty
    mem_peak_bytes: int
    is_outdated: bool = False


class HostUse(NamedTuple):
    """What is known of the job's use of CPUs and host memory."""

    traces: tuple[HostTrace, ...] = ()
    live: LiveUsage | None = None  # from the scheduler
    live_read_at: float = 0
    busy_cpus_here: float | None = None  # by its processes on this node

    @property
    def current_traces(self) -> list[HostTrace]:
        return [trace for trace in self.traces if not trace.is_outdated]


class OtherFailure(NamedTuple):
    """Another user's job that failed on one of this job's nodes, near this job's end."""

    node: str
    user_number: int  # tells users apart, and names nobody


class NodeXid(NamedTuple):
    """An Xid on one of the job's nodes, on a GPU that the job may or may not have held."""

    node: str
    gpu: str
    xid: Xid


class NodeRecords(NamedTuple):
    """What happened on a failed run's nodes around its end."""

    events: tuple[NodeEvent, ...] = ()
    other_failures: tuple[OtherFailure, ...] = ()
    xids: tuple[NodeXid, ...] = ()
    has_accounting: bool = False  # it was asked for events and failures
    is_complete: bool = False  # and the site hides neither


class AwaitedJob(NamedTuple):
    """A job in the chain of dependencies, with its own reason to wait or its hang."""

    job: Job
    finding: Finding | None = None


class QueueStanding(NamedTuple):
    """Where a waiting job stands."""

    reason: Finding | None = None  # the scheduler's, with the figures of the limit that holds it
    awaited: tuple[AwaitedJob, ...] = ()  # the last one is the job that holds it up
    positions: tuple[tuple[str, int, int], ...] = ()  # a partition, its place, and of how many
    matching_free_gpus: int | None = None
    facts: WaitFacts | None = None
    remedy: str | None = None  # the change that would start it


class Allowance(NamedTuple):
    """The most that a job like this one can get, as far as that is known."""

    node_mem_bytes: float = math.inf
    node_cpus: float = math.inf
    time_s: float = math.inf


class IdleRule(NamedTuple):
    """When the site calls a GPU idle or little used, and when it cancels an idle job."""

    below_pct: float = _DEFAULTS.idle_below_pct
    after_s: float = _DEFAULTS.idle_after_s
    cancel_after_s: float = _DEFAULTS.idle_cancel_after_s
    cancel_if: str = _DEFAULTS.idle_cancel_if
    low_use_pct: float = _DEFAULTS.low_use_below_pct


class JobEvidence(NamedTuple):
    job: Job  # its fullest record
    gpus: tuple[GpuEvidence, ...] | None = None
    logs: tuple[LogScan, ...] | None = None  # with those that could not be read
    curves: tuple[Curve, ...] | None = None
    host: HostUse | None = None
    steps: tuple[Step, ...] | None = None
    nodes: NodeRecords | None = None
    stacks: tuple[NodeLook, ...] | None = None  # from its recorder, if it stopped advancing
    standing: QueueStanding | None = None
    other_runs: tuple[Job, ...] = ()  # of a job that was requeued, the oldest first
    # What its advice must fit.
    submitted: Options | None = None  # the options of its script and its submit line
    allowance: Allowance = Allowance()
    idle_rule: IdleRule = IdleRule()
    # What only its page needs.
    read_at: float = 0
    is_mine: bool = False
    printed: RunSettings = ()  # the settings in its log, if it is mine
    overrides: RunSettings = ()  # Hydra's, likewise
    problems: tuple[str, ...] = ()  # the errors of sources that were asked about it

    @property
    def judged_gpus(self) -> list[GpuEvidence]:
        """Returns the GPUs whose readings reach up to now, or to the end of the run."""
        return [gpu for gpu in self.gpus or () if not gpu.is_outdated]

    @property
    def readable_logs(self) -> list[LogScan]:
        return [log for log in self.logs or () if not log.error]

    @property
    def is_interactive(self) -> bool:
        """Returns whether the job is known to have no script, and so no log."""
        job = self.job
        if self.readable_logs or not DIALECTS[job.scheduler].has_steps:
            return False
        if job.has_ended:
            return bool(self.steps) and not any("batch" in step.id for step in self.steps or ())
        if not job.nodes or not job.command:
            return False
        # Slurm 22.05 names a log for srun too. A batch job's command is the path of its script.
        is_script = job.command.startswith("/") and not job.command.startswith(("/bin/", "/usr/"))
        is_missing = any(log.error == NO_SUCH_FILE for log in self.logs or ())
        return job.stdout is None or (is_missing and not is_script)

    def has(self, part: Part) -> bool:
        """Returns whether the part was read, or there is none to read for such a job."""
        job = self.job
        match part:
            case "gpus":
                measured = (gpu.reading.util_pct is not None for gpu in self.judged_gpus)
                return job.gpu_amount == 0 or any(measured)
            case "logs":
                return bool(self.readable_logs) or self.is_interactive
            case "curves":
                return self.curves is not None or self.is_interactive
            case "host":
                return self.host is not None or job.usage.mem_used_bytes is not None
            case "steps":
                return job.oom_steps is not None or not DIALECTS[job.scheduler].has_steps
            case "nodes":
                was_asked = self.nodes is not None and self.nodes.has_accounting
                return was_asked or not DIALECTS[job.scheduler].has_node_events
