"""Follows a job's dependencies through the queue."""

from collections.abc import Callable

from gpuview.analysis.verdicts.evidence import AwaitedJob
from gpuview.analysis.verdicts.rules.waiting import BLOCKING_KINDS
from gpuview.model.job import Job, JobId, JobRow, Queue
from gpuview.schedulers.dialects import DIALECTS


def chain_of(job: Job, queue: Queue, row_of: Callable[[Job], JobRow]) -> tuple[AwaitedJob, ...]:
    """Returns the path to the nearest job that is blocked, or else to the furthest one."""
    furthest: tuple[AwaitedJob, ...] = (AwaitedJob(job),)
    paths = [furthest]
    seen = {job.id}
    for path in paths:  # it grows meanwhile
        for other in _awaited_by(path[-1].job, queue):
            if other.id in seen:
                continue
            seen.add(other.id)
            row = row_of(other)
            hang = next((each for each in row.findings if each.kind in BLOCKING_KINDS), None)
            finding = row.why_waiting or hang
            furthest = (*path, AwaitedJob(row.job, finding))
            if finding and finding.kind in BLOCKING_KINDS:
                return furthest[1:]
            paths.append(furthest)
    return furthest[1:]


def _awaited_by(job: Job, queue: Queue) -> list[Job]:
    wanted = map(JobId.parse, DIALECTS[job.scheduler].dependencies(job))
    return [
        other
        for each in wanted
        for other in queue.by_number.get(str(each.number), ())
        if each.covers(JobId.parse(other.id))
    ]
