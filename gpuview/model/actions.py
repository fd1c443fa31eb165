"""What can be done to a job."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuview.model.job import Job, JobId

Verb = Literal["cancel", "hold", "release", "requeue"]


class Update(NamedTuple):
    """Of a job that waits. None stays as it is."""

    partition: str | None = None
    time_s: float | None = None
    mem_bytes: int | None = None  # on each node
    throttle: int | None = None  # 0 for none
    dependency: str | None = None  # empty for none


class Signal(NamedTuple):
    name: str  # such as USR1
    to_steps: bool  # and not to the script


JobAction = Verb | Update | Signal


def verb_of(action: JobAction) -> str:
    return (
        action if isinstance(action, str) else "change" if isinstance(action, Update) else "signal"
    )


def task_numbers(job: Job) -> set[int]:
    return {task for span in JobId.parse(job.id).tasks for task in span}


def splits_a_record(target: Job, records: Iterable[Job]) -> bool:
    """Then no command may select by state: Slurm 22.05 would cancel the record's other tasks."""
    chosen = task_numbers(target)
    return any(tasks & chosen and tasks - chosen for tasks in map(task_numbers, records))
