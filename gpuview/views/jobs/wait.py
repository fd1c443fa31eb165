"""`gpuview wait`: when the waiting is over, and whether all went well."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.model.finding import worst_trouble
from gpuview.model.job import JobRow
from gpuview.views.jobs.why import WHY_VIEW, jobs_in_question, namesakes
from gpuview.views.view import Scope

MOST_NAMED = 5


def is_in_trouble(row: JobRow) -> bool:
    return worst_trouble(findings_of(row)) == "bad"


def _have_started(rows: Sequence[JobRow]) -> bool:
    """Returns whether every job has started. An array starts with its first task."""
    started = {row.job.number for row in rows if row.job.state != "PENDING" and row.job.nodes}
    return all(row.job.number in started for row in rows)


def is_over(live: Sequence[JobRow], ended: Sequence[JobRow], scope: Scope) -> bool:
    if scope.until == "start":
        ran = [row for row in ended if row.job.nodes]
        return _have_started([*live, *ran])
    return not live or (scope.until == "trouble" and any(map(is_in_trouble, (*live, *ended))))


def _went_well(rows: Sequence[JobRow], scope: Scope) -> bool:
    if scope.until == "start":
        return _have_started(rows)
    return all(row.job.state == "COMPLETED" and not is_in_trouble(row) for row in rows)


def _unknown_endings(state: ClusterState, scope: Scope) -> str | None:
    unknown = [row.job for row in jobs_in_question(state, scope) if row.job.is_ending_unknown]
    ran = [job.id for job in unknown if job.start]
    waited = [job.id for job in unknown if not job.start]
    remarks = (
        waited and f"{_listed(waited)} left the queue without having been seen to run",
        ran and f"the scheduler does not say how {_listed(ran)} ended",
    )
    return "; ".join(each for each in remarks if isinstance(each, str)) or None


def _listed(job_ids: Sequence[str]) -> str:
    more = len(job_ids) - MOST_NAMED
    return ", ".join(job_ids[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


WAIT_VIEW = replace(
    WHY_VIEW,
    name="wait",
    printed=replace(WHY_VIEW.printed, is_yes=_went_well, remarks=[namesakes, _unknown_endings]),
)
