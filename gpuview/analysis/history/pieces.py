"""Splits a run into pieces by time, GPU type or node. The pieces always add up to the run."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import date, timedelta

from gpuview.analysis.labels import Inventory
from gpuview.model.dates import midnight
from gpuview.model.job import UNKNOWN_TYPE, Job, JobRow, Span

Pieces = Iterator[tuple[str | None, JobRow]]

ONE_DAY = timedelta(days=1)


def _day(day: date) -> tuple[date, date]:
    return day, day + ONE_DAY


def _week(day: date) -> tuple[date, date]:
    monday = day - day.weekday() * ONE_DAY
    return monday, monday + 7 * ONE_DAY


def _month(day: date) -> tuple[date, date]:
    first = day.replace(day=1)
    return first, (first + 31 * ONE_DAY).replace(day=1)


# Each function maps a day to the first day of its period and the first day of the next period.
PERIODS: Mapping[str, Callable[[date], tuple[date, date]]] = {
    "day": _day,
    "week": _week,
    "month": _month,
}


def spans_by(period: str, span: Span) -> Iterator[tuple[date, Span]]:
    """Yields the part of the span in each day, week or month, with that period's first day.

    Periods are in local time, where a day may have 23 or 25 hours.
    """
    first, following = PERIODS[period](date.fromtimestamp(span.start))
    while (end := midnight(following)) < span.end:
        yield first, Span(span.start, end, span.share)
        first, following = PERIODS[period](following)
        span = Span(end, span.end, span.share)
    yield first, span


def by_time(period: str, row: JobRow) -> Pieces:
    if not row.counted:
        yield None, row
        return
    for first, part in spans_by(period, row.counted):
        name = f"{first:%Y-%m}" if period == "month" else first.isoformat()
        yield name, row if part is row.counted else row._replace(counted=part)


def days_of(period: str, name: str) -> tuple[date, date]:
    """Returns the first and the last day of the period that `by_time` gave this name."""
    first, following = PERIODS[period](
        date.fromisoformat(f"{name}-01" if period == "month" else name)
    )
    return first, following - ONE_DAY


def _share(row: JobRow, share: float, **changes: object) -> JobRow:
    """Returns a piece of the row: the whole job with `changes`, counted for `share` of its time."""
    counted = row.counted and row.counted._replace(share=row.counted.share * share)
    return row._replace(job=row.job._replace(**changes), counted=counted)  # type: ignore[arg-type]


def by_type(row: JobRow) -> Pieces:
    job = row.job
    if len(job.gpus_by_type) <= 1 or not job.gpus:
        yield next(iter(job.gpu_amounts), None), row
        return
    for gpu_type, count in job.gpus_by_type.items():
        yield gpu_type, _share(row, count / job.gpus, gpus_by_type={gpu_type: job.gpus})


def by_node(row: JobRow) -> Pieces:
    job = row.job
    placed = [each for each in row.placed if each[1] in job.gpus_by_type]
    if len(job.nodes) <= 1:
        yield next(iter(job.nodes), None), row
    elif placed:
        whole = sum(count for _, _, count in placed)
        for node, gpu_type, count in placed:
            yield node, _share(row, count / whole, nodes=(node,), gpus_by_type={gpu_type: job.gpus})
    else:
        for node in job.nodes:
            yield node, _share(row, 1 / len(job.nodes), nodes=(node,))


def placement(run: Job, inventory: Inventory) -> tuple[tuple[str, str, float], ...]:
    """Returns an estimate of where the run's GPUs were, as (node, type, count).

    Accounting has only totals by type. Each total is shared evenly among the nodes with that type,
    but no node gets more than it has.
    """
    has = {
        node: Counter(name for slot in slots for name in {slot.shown, slot.type, UNKNOWN_TYPE})
        for node in run.nodes
        if (slots := inventory.by_node.get((run.cluster, node))) is not None
    }
    placed = []
    for gpu_type, count in run.gpus_by_type.items():
        room = {node: has[node][gpu_type] if node in has else count for node in run.nodes}
        if sum(room.values()) < count:  # its nodes have changed since
            room = dict.fromkeys(run.nodes, count)
        left: float = count
        smallest_first = sorted((node for node in room if room[node]), key=room.__getitem__)
        for at, node in enumerate(smallest_first):
            share = min(room[node], left / (len(smallest_first) - at))
            placed.append((node, gpu_type, share))
            left -= share
    return tuple(placed)
