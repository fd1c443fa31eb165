"""Splits a run into pieces by time, GPU type or node. The pieces always add up to the run."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import date, timedelta

from gpuview.analysis.labels import Inventory
from gpuview.model.dates import midnight
from gpuview.model.gpu_time import Measured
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
        if part is row.counted:
            yield name, row
        else:
            measured = row.measured and row.measured.between(part.start, part.end)
            yield name, row._replace(counted=part, measured=measured)


def days_of(period: str, name: str) -> tuple[date, date]:
    """Returns the first and the last day of the period that `by_time` gave this name."""
    first, following = PERIODS[period](
        date.fromisoformat(f"{name}-01" if period == "month" else name)
    )
    return first, following - ONE_DAY


def measured_on(
    row: JobRow, share: float, node: str | None = None, types: Collection[str] = ()
) -> Measured | None:
    """Returns the part of the row's measured time that was on that node and those types.

    Time whose place is unknown counts for `share`.
    """
    if not row.measured:
        return None
    kept = []
    for portion in row.measured.portions:
        there = [
            (gpu_type, count)
            for name, gpu_type, count in row.placed
            if name == portion.node and gpu_type in row.job.gpus_by_type
        ]
        weight = share
        if there:
            wanted = sum(count for gpu_type, count in there if not types or gpu_type in types)
            weight = wanted / sum(count for _, count in there) * (node in (None, portion.node))
        if weight:
            kept.append(portion._replace(time=portion.time.times(weight)))
    return row.measured._replace(portions=tuple(kept))


def _piece(row: JobRow, share: float, node: str | None, gpu_type: str | None) -> JobRow:
    """Returns the whole job as if on that node and type, counted for `share` of its time."""
    job = row.job._replace(nodes=(node,)) if node else row.job
    return row._replace(
        job=job._replace(gpus_by_type={gpu_type: job.gpus or 0}) if gpu_type else job,
        counted=row.counted and row.counted._replace(share=row.counted.share * share),
        measured=measured_on(row, share, node, [gpu_type] if gpu_type else ()),
    )


def by_type(row: JobRow) -> Pieces:
    job = row.job
    if len(job.gpus_by_type) <= 1 or not job.gpus:
        yield next(iter(job.gpu_amounts), None), row
        return
    for gpu_type, count in job.gpus_by_type.items():
        yield gpu_type, _piece(row, count / job.gpus, None, gpu_type)


def by_node(row: JobRow) -> Pieces:
    job = row.job
    placed = [each for each in row.placed if each[1] in job.gpus_by_type]
    if len(job.nodes) <= 1:
        yield next(iter(job.nodes), None), row
    elif placed:
        whole = sum(count for _, _, count in placed)
        for node, gpu_type, count in placed:
            yield node, _piece(row, count / whole, node, gpu_type)
    else:
        for node in job.nodes:
            yield node, _piece(row, 1 / len(job.nodes), node, None)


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
