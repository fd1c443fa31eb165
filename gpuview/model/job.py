"""A job of any scheduler: waiting, running, or one finished run."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from gpuview.model.curves import Curve, RunSettings
from gpuview.model.finding import Finding
from gpuview.model.gpu_time import Measured
from gpuview.model.hostlist import ranges
from gpuview.model.log_scan import LogScan
from gpuview.model.queue_query import QueueQuery
from gpuview.model.snapshot import Listing

UNKNOWN_TYPE = "unknown"
UNKNOWN_NAME = "?"  # of a run whose record accounting has only begun
NOTHING: Mapping[str, Any] = MappingProxyType({})
FAILED_STATES = frozenset(
    {"FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"}
)
RESIZING = "RESIZING"  # of accounting's record for the time before a job was resized
COMPLETING = "COMPLETING"  # it has ended, but until its nodes are clean only accounting says how
RUNAWAY = "RUNAWAY"  # accounting never heard of its end
ENDED_STATES = FAILED_STATES | {"COMPLETED", "CANCELLED", "PREEMPTED", "REVOKED", RUNAWAY}
LEFT_THE_QUEUE = "ENDED"  # gpuview's own state, until accounting says how the job ended
STATE_CODES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CF": "CONFIGURING",
    "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED", "NF": "NODE_FAIL",
    "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING",
    "RQ": "REQUEUED", "S": "SUSPENDED", "TO": "TIMEOUT",
}  # fmt: skip

MOST_BELIEVED = 1.05  # of what a job holds; a use far above it is a miscount

Options = tuple[tuple[str, str], ...]  # by sbatch's long names

_ARRAY_TASK = re.compile(r"([^_.]*)[_.]")
_ID = re.compile(r"(\d+)(?:\+(\d+)|[_.]\[?(\d[\d,:-]*)(?:%(\d+))?\]?)?")


class JobId(NamedTuple):
    """The parts of '16', '16_3', '16_[2-19%2]', '19+1', or Grid Engine's '11.5-19:2'."""

    number: int
    tasks: tuple[range, ...] = ()
    throttle: int | None = None
    component: int | None = None

    @classmethod
    def parse(cls, text: str) -> "JobId":
        if not (match := _ID.fullmatch(text)):
            raise ValueError(f"'{text}' is not a job id such as 4821 or 4821_3")
        number, component, tasks, throttle = match.groups()
        return cls(
            int(number),
            tuple(ranges(tasks)) if tasks else (),
            int(throttle) if throttle else None,
            int(component) if component else None,
        )

    def covers(self, other: "JobId") -> bool:
        """Returns whether this id names any part of the other job.

        '16' covers each of its tasks, and '16_5' the waiting row '16_[2-19]'.
        """
        if self.number != other.number or self.component not in (None, other.component):
            return False
        return not self.tasks or any(_overlap(a, b) for a in self.tasks for b in other.tasks)


def _overlap(a: range, b: range) -> bool:
    first = max(0, -((a.start - b.start) // a.step))
    # Past so many steps, the two ranges only repeat how they fall against each other.
    return any(task in b for task in a[first : first + min(b.step, 10_000)])


def is_job_id(text: str) -> bool:
    try:
        return bool(JobId.parse(text))
    except ValueError:
        return False


class Span(NamedTuple):
    start: float
    end: float
    share: float = 1  # of that time that counts; less for a job that was suspended

    @property
    def seconds(self) -> float:
        start, end, share = self
        return (end - start) * share if end > start else 0.0


class Share(NamedTuple):
    """What a job holds in one queue on one host, where the scheduler counts per host."""

    host: str
    queue: str
    slots: int
    gpus: float | None = None
    mem_bytes: int | None = None
    mem_used_bytes: int | None = None


class GpuFraction(NamedTuple):
    """What a job holds of GPUs that it shares with others."""

    type: str = UNKNOWN_TYPE
    gpus: float | None = None  # None until the nodes tell how many units make one GPU
    unit: Literal["shard", "mps"] | None = None
    units: int = 0


class JobKey(NamedTuple):
    """Identifies a job. An id alone does not: two schedulers or clusters may both have a job 12."""

    scheduler: str
    cluster: str | None  # None where the scheduler gives no name
    id: str


class Usage(NamedTuple):
    """What was measured of a job: by its scheduler, or by readings of its GPUs."""

    gpu_util_pct: float | None = None
    gpu_util_peak_pct: float | None = None
    gpu_mem_pct: float | None = None
    gpu_mem_bytes: int | None = None  # at the peak, on one GPU
    gpu_recent: tuple[float | None, ...] = ()  # mean utilisation, the oldest first
    gpus_measured: int = 0
    mem_used_bytes: int | None = None
    mem_peak_bytes: int | None = None
    peak_has_page_cache: bool = False  # which grows to the limit in a job that reads or writes much
    # The most that any one of its nodes can have held, by the kernel's own peaks.
    mem_ceiling_bytes: int | None = None
    cpu_s: float | None = None
    is_partly_accounted: bool = False  # what ran on some of its nodes is unknown to the scheduler
    energy_j: float | None = None
    gpu_origin: str | None = None  # where gpu_util_pct comes from
    gpu_utils: tuple[tuple[str, str, float | None], ...] = ()  # node, label and utilisation
    gpu_coverage_pct: float | None = None  # of a run's GPU time, the part that its mean rests on


class Job(NamedTuple):
    """What the scheduler says of a job."""

    id: str  # as the scheduler shows it
    raw_id: str  # as processes and exporters know it; an array task has a number of its own
    name: str
    user: str
    state: str
    scheduler: str  # the name of its dialect
    cluster: str | None = None
    flags: tuple[str, ...] = ()
    group: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    reason: str | None = None
    priority: int | None = None
    priority_offset: int | None = None  # from the site's baseline
    dependency: str | None = None
    reservation: str | None = None
    requests: str | None = None
    # Times are epoch seconds. While a job waits, `start` is the scheduler's estimate.
    submit: float | None = None
    eligible: float | None = None  # when it became eligible to start
    start: float | None = None
    end: float | None = None
    elapsed_s: float | None = None
    limit_s: float | None = None
    restarts: int | None = None
    run_id: str | None = None  # Slurm's SLUID, which is new after each restart
    # What it holds, or while it waits, what each of its tasks asks for.
    tasks: int = 1
    throttled_tasks: int = 0  # of those, the ones that its array's throttle holds back
    nodes: tuple[str, ...] = ()
    required_nodes: tuple[str, ...] = ()
    planned_nodes: tuple[str, ...] = ()  # where the scheduler means to start it
    exclusive: Literal["user", "job"] | None = None  # whether its nodes serve one user or one job
    node_count: int | None = None
    cpus: int | None = None
    mem_bytes: int | None = None
    gpus: int | None = None
    gpus_by_type: Mapping[str, int] = NOTHING
    gpu_fraction: GpuFraction | None = None  # besides those whole GPUs
    gpu_indices: Mapping[str, tuple[int, ...]] = NOTHING
    shares: tuple[Share, ...] = ()
    # Where it runs and writes. The output paths are still patterns.
    batch_host: str | None = None
    workdir: str | None = None
    command: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    submit_line: str | None = None  # of a job of mine, with its secrets masked
    # How it ended.
    exit_code: int | None = None
    other_exit_code: int | None = None  # one that accounting would show as the same number
    signal: int | None = None
    ended_by: str | None = None
    oom_steps: tuple[str, ...] | None = None  # killed for memory; None if its steps were not read
    usage: Usage = Usage()

    @property
    def key(self) -> JobKey:
        return JobKey(self.scheduler, self.cluster, self.id)

    @property
    def run_key(self) -> tuple[JobKey, float | None]:
        """Identifies one run of the job. A job that was requeued has several runs."""
        return self.key, self.start

    @property
    def has_ended(self) -> bool:
        was_cut_off = self.state in ("REQUEUED", RESIZING) and bool(self.end and self.start)
        return self.state in ENDED_STATES or self.state == LEFT_THE_QUEUE or was_cut_off

    @property
    def is_ending_known(self) -> bool:
        return self.has_ended and self.state != LEFT_THE_QUEUE

    @property
    def is_ending_unknown(self) -> bool:
        return self.state in (LEFT_THE_QUEUE, RUNAWAY)

    @property
    def task_numbers(self) -> set[int]:
        return {task for span in JobId.parse(self.id).tasks for task in span}

    @property
    def time_left_s(self) -> float | None:
        if self.state != "RUNNING" or self.limit_s is None or self.elapsed_s is None:
            return None
        return max(0, self.limit_s - self.elapsed_s)

    @property
    def number(self) -> str:
        """The job's own number, or the number of the array or heterogeneous job it belongs to."""
        return self.array or self.id.partition("+")[0]

    @property
    def array(self) -> str | None:
        """The number of the array that this job belongs to."""
        match = _ARRAY_TASK.match(self.id)
        return match[1] if match else None

    @property
    def gpu_share(self) -> float | None:
        return self.gpu_fraction.gpus if self.gpu_fraction else 0.0

    @property
    def gpu_amount(self) -> float | None:
        """The job's whole GPUs plus its fraction of shared GPUs."""
        if not (fraction := self.gpu_fraction):
            return self.gpus
        return None if fraction.gpus is None else (self.gpus or 0) + fraction.gpus

    @property
    def gpu_amounts(self) -> Mapping[str, float]:
        """The job's whole GPUs plus its fraction of shared GPUs, by GPU type."""
        if not (fraction := self.gpu_fraction) or not fraction.gpus:
            return self.gpus_by_type
        whole = self.gpus_by_type.get(fraction.type, 0)
        return {**self.gpus_by_type, fraction.type: whole + fraction.gpus}

    @property
    def unthrottled_tasks(self) -> int:
        return self.tasks - self.throttled_tasks

    def with_usage(self, **figures: Any) -> "Job":
        return self._replace(usage=self.usage._replace(**figures))

    def with_unknown_ending(self) -> "Job":
        """Returns the record of a job that has left the queue since this one was read."""
        start = None if self.state == "PENDING" else self.start  # a waiting job's is an estimate
        return self._replace(
            state=LEFT_THE_QUEUE, start=start, end=None, elapsed_s=None, usage=Usage()
        )


class SweepPlace(NamedTuple):
    """How a run stands among the others of its sweep."""

    sweep: JobKey  # of its first run
    differs: RunSettings
    metric: str | None  # by which the runs are ranked
    step: float | None  # at which they are compared
    place: int | None  # 1 for the best; None if it is not ranked


class JobRow(NamedTuple):
    """A job as a table shows it, with its verdict where more than its record is known."""

    job: Job  # for a folded array, a summary of its tasks
    counted: Span | None = None  # the part of the run that lies inside the history's window
    stands_alone: bool = False  # known to be no part of an array or a heterogeneous job
    why_waiting: Finding | None = None
    members: tuple["JobRow", ...] = ()  # the rows that a folded array stands for
    unfolded: bool = False
    findings: tuple[Finding, ...] = ()  # the most serious first
    not_checked: tuple[str, ...] | None = None  # the kinds that it may have too; None until judged
    logs: tuple["LogScan", ...] = ()  # where they have been read
    curves: tuple[Curve, ...] = ()
    printed: RunSettings = ()  # the settings that its log shows
    overrides: RunSettings = ()  # Hydra's
    # Among my runs.
    sweep: SweepPlace | None = None
    metric: str | None = None  # that the user has chosen to see
    # In a history.
    measured: Measured | None = None
    placed: tuple[tuple[str, str, float], ...] = ()  # of a run on several nodes: node, type, GPUs
    rates: Mapping[str, float] = NOTHING  # of a GPU-hour, by type in lower case


def with_throttles(jobs: Sequence[Job], throttles: Mapping[str, int]) -> Sequence[Job]:
    """Returns the jobs with `throttled_tasks` set on the pending rows of throttled arrays.

    `throttles` maps an array's number to how many of its tasks may run at once.
    """
    if not throttles:
        return jobs
    places, marked = dict(throttles), list(jobs)
    tasks = [(at, array) for at, job in enumerate(jobs) if (array := job.array) in places and array]
    for at, array in sorted(tasks, key=lambda task: jobs[task[0]].state == "PENDING"):
        job = jobs[at]
        if job.state == "PENDING":
            marked[at] = job._replace(throttled_tasks=max(0, job.tasks - max(0, places[array])))
        if job.state not in ENDED_STATES:
            places[array] -= job.tasks
    return marked


def id_order(job_id: str) -> float:
    if job_id.isdecimal():
        return float(job_id[:18])
    number, task = [*re.findall(r"\d{1,18}", job_id), 0, 0][:2]
    return int(number) + int(task) / (int(task) + 100_000)


@dataclass(frozen=True)
class Queue(Listing[Job]):
    """A scheduler's current jobs, in order, and those that it still remembers ending."""

    ended: tuple[Job, ...] = ()
    query: QueueQuery = QueueQuery()  # the part that was read

    def __post_init__(self) -> None:
        """Builds the indexes in the reading thread, so that the screen need not wait for them."""
        _ = self.by_node, self.by_user

    @cached_property
    def by_node(self) -> Mapping[str, Sequence[Job]]:
        found = defaultdict(list)
        for job in self.rows:
            for node in job.nodes:
                found[node].append(job)
        return dict(found)

    @cached_property
    def by_user(self) -> Mapping[str, Sequence[Job]]:
        found = defaultdict(list)
        for job in self.rows:
            found[job.user].append(job)
        return dict(found)

    @cached_property
    def by_number(self) -> Mapping[str, Sequence[Job]]:
        """The jobs by `Job.number`. It is built on demand, since few questions need it."""
        found = defaultdict(list)
        for job in self.rows:
            found[job.number].append(job)
        return dict(found)

    @cached_property
    def planned_by_node(self) -> Mapping[str, Sequence[Job]]:
        """The waiting jobs that the scheduler means to start on each node, the soonest first."""
        planned = (job for job in self.rows if job.planned_nodes and job.state == "PENDING")
        found = defaultdict(list)
        for job in sorted(planned, key=lambda job: job.start or math.inf):
            for node in job.planned_nodes:
                found[node].append(job)
        return dict(found)

    @property
    def has_everybody(self) -> bool:
        return self.query.is_whole and not self.hidden

    def would_have(self, job: Job) -> bool:
        """Returns whether the query covers the job, so that its absence means it left the queue."""
        query = self.query
        is_named = job.user in query.users or not query.jobs.isdisjoint((job.raw_id, job.number))
        return query.is_whole or is_named or query.node in job.nodes


class WaitFacts(NamedTuple):
    """What more the scheduler can tell about one waiting job, when asked."""

    priority_factors: tuple[tuple[str, str], ...] = ()
    limits: tuple[tuple[str, str], ...] = ()


class WaitQuery(NamedTuple):
    raw_id: str
    reason: str
    user: str
    account: str | None
    qos: str | None


class LogPlace(NamedTuple):
    """Where a job writes, as its scheduler told while the job was in the queue."""

    key: JobKey
    name: str
    workdir: str | None
    stdout: str
    stderr: str | None


class ScriptQuery(NamedTuple):
    raw_id: str
    workdir: str | None = None
    is_mine: bool = False
    is_new: bool = False  # accounting may lack its submit line, so it is read again later


class JobScript(NamedTuple):
    """How a job was submitted, as far as its scheduler has kept it."""

    lines: tuple[str, ...] = ()
    submit_line: str | None = None  # without its quoting
    comment: str | None = None
    line_options: Options = ()  # those of the submit line
    command: tuple[str, ...] = ()  # the script and its arguments, as that line has them
    options: Options | None = None  # of the script and the line together, if both are known
    file_lines: tuple[str, ...] = ()  # of its file as that is now, if the job is mine
