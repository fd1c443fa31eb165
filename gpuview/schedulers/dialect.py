"""Everything that differs between schedulers once their output has been parsed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from gpuview.model.actions import JobAction
from gpuview.model.finding import Finding
from gpuview.model.job import Job, Options, id_order
from gpuview.model.job_size import JobSize
from gpuview.model.log import LogQuery
from gpuview.model.node import GpuSlot, Node
from gpuview.model.partition import Submission

ASK_FOR_LESS = "A smaller or shorter job may start sooner."
RELEASE_IT = "Its owner can release it with x."

_ABOVE_ALL_PRIORITIES = 2**33


def waits(kind: str, brief: str, message: str, advice: str = "") -> Finding:
    """Returns a finding on why a job waits. The kind 'never' means it cannot start as it is."""
    return Finding(kind, "bad" if kind == "never" else "info", brief, message, advice)


class Dialect(ABC):
    """One scheduler's ids, reasons, log paths and commands. All methods are pure."""

    name: str  # in records and in JSON
    title: str  # for people
    can_plan: bool = False  # whether gpuview can tell when a job would start
    verbs: tuple[str, ...] = ("cancel", "hold", "release")
    accounting_delay_s: float = 0  # the usual delay until accounting has a job that left the queue
    no_log_signal: int | None = None  # the signal reported if a job's log could not be opened
    has_steps: bool = False  # whether its accounting tells how each step of a run ended
    has_node_events: bool = False  # and when nodes were taken out of service
    has_queue_positions: bool  # whether the order of its waiting jobs is the order of starting

    @abstractmethod
    def process_ids(self, job: Job) -> tuple[str, ...]:
        """Returns the raw ids under which a process or an exporter may report this job."""

    @abstractmethod
    def tasks_id(self, array: str, tasks: str) -> str:
        """Returns the job id for some tasks of an array. `tasks` is a list such as '4-7,9'."""

    @abstractmethod
    def is_held(self, job: Job) -> bool: ...

    @abstractmethod
    def is_eligible(self, job: Job) -> bool:
        """Returns whether the job waits only for its turn, not for a release, job or limit."""

    @abstractmethod
    def why_waiting(self, job: Job) -> Finding: ...

    @abstractmethod
    def meets_constraint(self, node: Node, constraint: str | None) -> bool:
        """Returns whether the node has the features that a job asks for, or True if unknown."""

    @abstractmethod
    def log_file(self, job: Job, pattern: str, stream: str) -> LogQuery:
        """Expands the pattern of the job's 'stdout' or 'stderr'. An empty one means the default."""

    @abstractmethod
    def dependencies(self, job: Job) -> list[str]:
        """Returns the ids of the jobs that this job waits for."""

    @abstractmethod
    def exclude_option(self, nodes: Sequence[str]) -> str: ...

    @abstractmethod
    def size_options(self, job: Job, size: JobSize, submitted: Options | None) -> list[str] | None:
        """Returns the options that give a job like this one that size, or None if none surely do.

        `submitted` are the job's own options, where they are known.
        """

    @abstractmethod
    def submission_options(self, submission: Submission) -> str: ...

    @abstractmethod
    def request_options(
        self, node: Node, slot: GpuSlot, submission: Submission, time_s: float | None
    ) -> str:
        """Returns the options that ask for one GPU like this one, and for `time_s` if given."""

    @abstractmethod
    def commands(
        self, action: JobAction, ids: Sequence[str], shown: Job | None = None
    ) -> list[list[str]]:
        """Returns the command lines, to be run in order, that apply the action to these jobs.

        Where the scheduler can, they skip a job whose state is no longer that of `shown`.
        """

    def shell_command(self, job: Job) -> list[str] | None:
        """Returns the command that opens a shell in a running job, or None if there is none."""
        return None

    def script_arguments(self, job: Job) -> Sequence[str]:
        """Returns the words after the script in the job's submit line, as far as that is known."""
        return ()

    def queue_rank(self, job: Job) -> int:
        """Returns a sort key for pending jobs: the eligible ones first, and then by priority."""
        return (0 if self.is_eligible(job) else _ABOVE_ALL_PRIORITIES) - (job.priority or 0)

    def in_queue_order(self, jobs: Iterable[Job]) -> tuple[Job, ...]:
        """Returns the running jobs by id, followed by the pending jobs by rank."""
        by_id = sorted(jobs, key=lambda job: id_order(job.id))
        waiting = sorted((job for job in by_id if job.state == "PENDING"), key=self.queue_rank)
        return (*(job for job in by_id if job.state != "PENDING"), *waiting)
