"""Follows a job's dependencies to the job that really holds it up."""

from collections.abc import Callable, Sequence

from gpuview.model.finding import Finding
from gpuview.model.job import Job, JobId, JobRow, Queue
from gpuview.model.units import format_duration
from gpuview.schedulers.dialects import DIALECTS, why_waiting

SHOWN_LINKS = 6

RowOf = Callable[[Job], JobRow]


def _reason(row: JobRow) -> Finding | None:
    return row.why_waiting or (why_waiting(row.job) if row.job.state == "PENDING" else None)


def _trouble(row: JobRow) -> Finding | None:
    """What keeps it from ever ending, unless somebody acts."""
    reason = _reason(row)
    if reason and reason.kind in ("never", "held"):
        return reason
    return next((each for each in row.findings if each.kind == "hung"), None)


def _awaited(job: Job, queue: Queue) -> list[Job]:
    wanted = map(JobId.parse, DIALECTS[job.scheduler].dependencies(job))
    return [
        other
        for each in wanted
        for other in queue.by_number.get(str(each.number), ())
        if each.covers(JobId.parse(other.id))
    ]


def _chain(job: Job, queue: Queue, row_of: RowOf) -> list[JobRow]:
    """To the nearest job in trouble, or else to the furthest that waits for no other."""
    paths: list[list[JobRow]] = [[JobRow(job)]]
    seen, furthest = {job.id}, paths[0]
    for path in paths:  # it grows meanwhile
        for other in _awaited(path[-1].job, queue):
            if other.id not in seen:
                seen.add(other.id)
                row = row_of(other)
                furthest = [*path, row]
                if _trouble(row):
                    return furthest[1:]
                paths.append(furthest)
    return furthest[1:]


def _standing(row: JobRow) -> str:
    if finding := _trouble(row) or _reason(row):
        return finding.message
    left = row.job.time_left_s
    limit = f", with at most {format_duration(left)} to go" if left else ""
    return f"It is {row.job.state.lower()}{limit}."


def _links(chain: Sequence[JobRow]) -> str:
    ids = [row.job.id for row in chain]
    shown = ids if len(ids) <= SHOWN_LINKS else [*ids[:2], f"{len(ids) - 4} more", *ids[-2:]]
    return ", which waits for ".join(shown) if len(ids) == 2 else " → ".join(shown)


def with_holder(reason: Finding, job: Job, queue: Queue, row_of: RowOf) -> Finding:
    if reason.kind != "dependency" or not (chain := _chain(job, queue, row_of)):
        return reason
    last = chain[-1]
    evidence = [f"job {last.job.id}: {_standing(last)}"]
    evidence += [f"it waits for {_links(chain)}"] if len(chain) > 1 else []
    finding = reason._replace(
        message=f"It is held up by job {last.job.id} {last.job.name}.",
        evidence=(*evidence, *reason.evidence),
    )
    if trouble := _trouble(last):
        return finding._replace(severity="warn", advice=f"For job {last.job.id}: {trouble.advice}")
    return finding
