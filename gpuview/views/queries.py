"""Turns the filter into queries. A scheduler narrows only by exact names."""

from collections.abc import Sequence

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import JobId, Span
from gpuview.model.queue_query import QueueQuery
from gpuview.tables.filter import Filter
from gpuview.views.view import Scope


def exact_names(wanted: Filter, field: str) -> tuple[str, ...]:
    """Returns the names that the filter wants in the field, or none if one is a pattern."""
    names = wanted.wanted(field)
    return () if any("*" in name or "?" in name for name in names) else names


def _job_numbers(wanted: Filter) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(str(JobId.parse(job_id).number) for job_id in exact_names(wanted, "job"))
    )


def history_query(window: HistoryQuery, wanted: Filter, me: str | None) -> HistoryQuery:
    """Returns the query for the runs that the filter selects in the window.

    It asks for the runs of `me`, unless that is None or the filter names users or jobs.
    """
    named = wanted.only("user", "job")
    return window._replace(
        users=exact_names(wanted, "user") if named or me is None else (me,),
        jobs=_job_numbers(wanted),
        accounts=exact_names(wanted, "account"),
    )


def loaded_window(state: ClusterState, scope: Scope) -> Span | None:
    """Returns the time span that the history's query came to, once it is answered."""
    snapshots = state.snapshots.of(roles.HISTORY, scope.history).values()
    return next((snapshot.data.window for snapshot in snapshots if snapshot.data), None)


def queue_query(wanted: Filter, most_commands: int) -> QueueQuery:
    """Returns the query for the jobs or users that the filter names.

    Each job or user takes a command, so with more than `most_commands` it asks for the whole queue.
    """
    if 0 < len(numbers := _job_numbers(wanted)) <= most_commands:
        return QueueQuery(jobs=frozenset(numbers))
    users = exact_names(wanted, "user")
    return QueueQuery(frozenset(users if len(users) <= most_commands else ()))


def about_jobs(scope: Scope, job_ids: Sequence[str], most_commands: int = 1) -> Scope:
    named = Filter().with_term("job", *job_ids)
    return scope._replace(
        job_ids=tuple(job_ids),
        history=HistoryQuery(jobs=_job_numbers(named)),
        queue=queue_query(named, most_commands),
    )
