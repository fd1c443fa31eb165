"""Turns the filter into a query for accounting."""

from gpuview.model.history import HistoryQuery
from gpuview.model.job import JobId
from gpuview.tables.filter import Filter


def history_query(window: HistoryQuery, wanted: Filter, me: str | None) -> HistoryQuery:
    """My runs, unless the filter names users or jobs. The scheduler narrows by exact names."""

    def exact(field: str) -> tuple[str, ...]:
        names = wanted.wanted(field)
        return () if any("*" in name or "?" in name for name in names) else names

    named = wanted.only("user", "job")
    return window._replace(
        users=exact("user") if named or me is None else (me,),
        jobs=tuple(dict.fromkeys(str(JobId.parse(job_id).number) for job_id in exact("job"))),
        accounts=exact("account"),
    )
