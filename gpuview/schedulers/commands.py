"""Works out the commands of an action, both for the dialog that shows them and for running them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuview.model.actions import JobAction
from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import Job, JobId
from gpuview.schedulers.dialects import DIALECTS


class Batch(NamedTuple):
    """The jobs for one command: all of one cluster, and all shown as pending, running or ended."""

    scheduler: str
    cluster: str | None  # None for the default one
    targets: Sequence[Job]


def batches(targets: Iterable[Job], named_clusters: Collection[str]) -> list[Batch]:
    """Groups the jobs into batches.

    Pending jobs come first, so that they do not start in the place of a cancelled job.
    """
    found = defaultdict(list)
    for job in sorted(targets, key=lambda job: job.state != "PENDING"):
        cluster = job.cluster if job.cluster in named_clusters else None
        found[job.scheduler, cluster, job.state == "PENDING", job.has_ended].append(job)
    return [Batch(scheduler, cluster, jobs) for (scheduler, cluster, *_), jobs in found.items()]


def records_of(targets: Iterable[Job], queue: Iterable[Job]) -> dict[str, list[Job]]:
    """Returns, by each target's id, the queue's records of it or of its tasks."""
    by_id = {job.id: job for job in queue}
    by_number = defaultdict(list)
    for job in by_id.values():
        by_number[job.number].append(job)

    def of(target: Job) -> list[Job]:
        if target.id in by_id:
            return [by_id[target.id]]
        wanted = JobId.parse(target.id)
        return [job for job in by_number[target.number] if wanted.covers(JobId.parse(job.id))]

    return {target.id: of(target) for target in targets}


def is_as_shown(target: Job, record: Job) -> bool:
    """Returns whether the job is still in the state, and in the run, that the user has seen."""
    if target.state == "PENDING":
        return record.state == "PENDING"
    # A requeue renews the time of submission.
    is_same_run = None in (target.submit, record.submit) or target.submit == record.submit
    return is_same_run and (record.has_ended if target.has_ended else record.state == target.state)


def command_lines(
    action: JobAction, batch: Batch, records: Mapping[str, Sequence[Job]]
) -> list[list[str]]:
    """Returns the commands for those jobs and tasks that, by their records, are still as shown."""
    ids = [part for job in batch.targets if (part := _unchanged_part(job, records[job.id]))]
    if not ids:
        return []
    # Given a state filter, Slurm 22.05 acts on all tasks of a record, whichever ones are named.
    splits_a_record = any(_splits_a_record(job, records[job.id]) for job in batch.targets)
    shown = None if splits_a_record else batch.targets[0]
    where = [f"--clusters={batch.cluster}"] if batch.cluster else []
    lines = DIALECTS[batch.scheduler].commands(action, ids, shown)
    return [[program, *where, *arguments] for program, *arguments in lines]


def _unchanged_part(target: Job, records: Sequence[Job]) -> str | None:
    """Returns the id of the job, or of those of its tasks, still as shown; None if none is."""
    unchanged = [job for job in records if is_as_shown(target, job)]
    if len(unchanged) in (0, len(records)):
        return target.id if unchanged else None
    left = sorted(target.task_numbers & set().union(*(job.task_numbers for job in unchanged)))
    dialect = DIALECTS[target.scheduler]
    return dialect.tasks_id(target.number, compress_numbers(left)) if left else None


def _splits_a_record(target: Job, records: Iterable[Job]) -> bool:
    chosen = target.task_numbers
    listed = (job.task_numbers for job in records)
    return any(tasks & chosen and tasks - chosen for tasks in listed)
