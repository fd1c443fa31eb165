"""A job of either scheduler: waiting, running, or one finished run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from gpuview.model.hostlist import ranges
from gpuview.model.snapshot import Listing

Scheduler = Literal["slurm", "sge"]

UNKNOWN_TYPE = "unknown"
NOTHING: Mapping[str, Any] = MappingProxyType({})
FAILED_STATES = frozenset(
    {"FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"}
)
ENDED_STATES = FAILED_STATES | {"COMPLETED", "CANCELLED", "PREEMPTED", "REVOKED"}
STATE_CODES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CF": "CONFIGURING",
    "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED", "NF": "NODE_FAIL",
    "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING",
    "RQ": "REQUEUED", "S": "SUSPENDED", "TO": "TIMEOUT",
}  # fmt: skip

_IN_LINE = (None, "Resources", "Priority")
_ABOVE_ALL_PRIORITIES = 2**33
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
        """'16' covers each of its tasks, and '16_5' the waiting row '16_[2-19]'."""
        if self.number != other.number or self.component not in (None, other.component):
            return False
        return not self.tasks or any(_overlap(a, b) for a in self.tasks for b in other.tasks)


def _overlap(a: range, b: range) -> bool:
    first = max(0, -((a.start - b.start) // a.step))
    # Past so many steps, the two ranges only repeat how they fall against each other.
    return any(task in b for task in a[first : first + min(b.step, 10_000)])


class Span(NamedTuple):
    start: float
    end: float
    share: float = 1  # of that time that counts; less for a job that was suspended

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.start) * self.share


class Share(NamedTuple):
    """What a Grid Engine job holds in one queue on one host."""

    host: str
    queue: str
    slots: int
    gpus: int | None = None
    mem_bytes: int | None = None
    mem_used_bytes: int | None = None


class Job(NamedTuple):
    id: str
    raw_id: str
    name: str
    user: str
    state: str
    scheduler: Scheduler = "slurm"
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
    start: float | None = None
    end: float | None = None
    elapsed_s: float | None = None
    limit_s: float | None = None
    # What it holds, or while it waits, what each of its tasks asks for.
    tasks: int = 1
    nodes: tuple[str, ...] = ()
    required_nodes: tuple[str, ...] = ()
    node_count: int | None = None
    cpus: int | None = None
    mem_bytes: int | None = None
    gpus: int | None = None
    gpus_by_type: Mapping[str, int] = NOTHING
    gpu_indices: Mapping[str, tuple[int, ...]] = NOTHING
    shares: tuple[Share, ...] = ()
    # Where it runs and writes. The output paths are still patterns.
    batch_host: str | None = None
    workdir: str | None = None
    command: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    # What it used, and how it ended.
    gpu_util_pct: float | None = None
    gpu_mem_pct: float | None = None
    gpu_recent: tuple[float | None, ...] = ()
    gpus_measured: int = 0
    mem_used_bytes: int | None = None
    mem_peak_bytes: int | None = None
    energy_j: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    ended_by: str | None = None
    cpu_s: float | None = None
    gpu_mem_bytes: int | None = None  # at the peak, on one GPU
    counted: Span | None = None  # the part of the run that lies inside the history's window
    # The records that a folded array row stands for.
    members: tuple["Job", ...] = ()
    unfolded: bool = False

    @property
    def array(self) -> str | None:
        """The number of the array that this job belongs to."""
        number, found, _ = self.id.partition("_" if self.scheduler == "slurm" else ".")
        return number if found else None


def is_held(job: Job) -> bool:
    return "held" in job.flags or (job.scheduler == "slurm" and job.priority == 0)


def urgency(job: Job) -> int:
    """Sorts waiting jobs. One that is held, or waits for a job or a limit, is in nobody's way."""
    in_line = not job.flags if job.scheduler == "sge" else job.reason in _IN_LINE
    return (0 if in_line else _ABOVE_ALL_PRIORITIES) - (job.priority or 0)


def id_order(job_id: str) -> float:
    if job_id.isdecimal():
        return float(job_id[:18])
    number, task = [*re.findall(r"\d{1,18}", job_id), 0, 0][:2]
    return int(number) + int(task) / (int(task) + 100_000)


def in_queue_order(jobs: Iterable[Job]) -> tuple[Job, ...]:
    """Those that run, the oldest first; then those that wait, the most urgent first."""
    listed = sorted(jobs, key=lambda job: id_order(job.id))
    waiting = sorted((job for job in listed if job.state == "PENDING"), key=urgency)
    return (*(job for job in listed if job.state != "PENDING"), *waiting)


@dataclass(frozen=True, eq=False)
class Queue(Listing[Job]):
    """A scheduler's current jobs, in order, and those that it still remembers ending."""

    ended: tuple[Job, ...] = ()
    by_node: Mapping[str, Sequence[Job]] = field(init=False)
    by_user: Mapping[str, Sequence[Job]] = field(init=False)

    def __post_init__(self) -> None:
        """Indexed here, in the thread that read it, so that the screen need not wait for that."""
        by_node, by_user = defaultdict(list), defaultdict(list)
        for job in self.rows:
            by_user[job.user].append(job)
            for node in job.nodes:
                by_node[node].append(job)
        vars(self).update(by_node=dict(by_node), by_user=dict(by_user))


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
