"""What runs used inside a window of time, and how well."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta

from gpuview.analysis.arrays import job_row
from gpuview.analysis.labels import Inventory, typed_job
from gpuview.analysis.recorded import by_raw_id, with_recorded_usage
from gpuview.model import roles
from gpuview.model.dates import midnight
from gpuview.model.history import History, HistoryQuery
from gpuview.model.job import ENDED_STATES, Job, JobRow, Span
from gpuview.model.recording import Recording
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing
from gpuview.model.snapshots import Snapshots
from gpuview.model.units import HOUR, percent

ROUNDING_S = 2

_ONE_DAY = timedelta(days=1)


def histories_by_query(snapshots: Snapshots) -> dict[HistoryQuery, list[History]]:
    found = defaultdict(list)
    for _, query, history in snapshots.with_data(roles.HISTORY):
        found[query].append(history)
    return found


def join_runs(
    histories: Sequence[History],
    inventory: Inventory,
    settings: Settings,
    recordings: Listing[Recording] | None = None,
) -> Sequence[JobRow]:
    """The newest first."""
    recorded = by_raw_id(recordings.rows if recordings else ())

    def measured(run: Job) -> Job:
        return with_recorded_usage(run, recorded[run.raw_id]) if run.raw_id in recorded else run

    rows = (
        counted_in(history.window, typed_job(measured(run), inventory, settings.gpu_labels))
        for history in histories
        for run in history.rows
    )
    return sorted(rows, key=lambda row: (row.job.submit or 0, row.job.start or 0), reverse=True)


def with_recent_ends(
    rows: Sequence[JobRow],
    ended: Sequence[Job],
    query: HistoryQuery,
    histories: Sequence[History],
    inventory: Inventory,
    settings: Settings,
) -> Sequence[JobRow]:
    """A history is read once, so my jobs that have ended since come from the queue."""

    def is_asked_for(job: Job) -> bool:
        names = (query.users, job.user), (query.jobs, job.number), (query.accounts, job.account)
        return query.end is None and all(not wanted or name in wanted for wanted, name in names)

    window = histories[0].window
    new = {job.run_key: job for job in ended if is_asked_for(job)}
    keys, kept = {job.key for job in new.values()}, []
    for row in rows:
        if row.job.key in keys and row.job.has_ended:
            new.pop(row.job.run_key, None)
        if row.job.key not in keys or row.job.has_ended:
            kept.append(row)
    recent = (
        counted_in(window, typed_job(job, inventory, settings.gpu_labels))
        for job in reversed(new.values())
    )
    return [*recent, *kept]


def counted_in(window: Span, run: Job) -> JobRow:
    """The run, with the part of it that lies inside the window."""
    ended = run.end
    if run.start and not ended and run.state in ENDED_STATES:  # its end could not be read
        ended = None if run.elapsed_s is None else run.start + run.elapsed_s
    if run.start is None or (not ended and run.state in ENDED_STATES):
        return job_row(run)
    start, end = max(run.start, window.start), min(ended or window.end, window.end)
    wall_s = (ended or window.end) - run.start
    suspended = run.elapsed_s is not None and run.elapsed_s < wall_s - ROUNDING_S
    share = (run.elapsed_s or 0) / wall_s if suspended else 1
    return job_row(run, Span(start, max(start, end), share))


def hours(row: JobRow) -> float:
    return row.counted.seconds / HOUR if row.counted else sum(map(hours, row.members))


def _has_unknown_time(row: JobRow) -> bool:
    return not (row.counted or row.members) and bool(row.job.nodes) and row.job.elapsed_s != 0


def gpu_hours(row: JobRow) -> float | None:
    gpus = row.job.gpu_amount
    if gpus is None or _has_unknown_time(row):
        return None
    if row.members:
        return sum(gpu_hours(member) or 0 for member in row.members)
    return gpus * hours(row)


def cpu_hours(row: JobRow) -> float | None:
    return None if row.job.cpus is None or _has_unknown_time(row) else row.job.cpus * hours(row)


def counted_energy_j(row: JobRow) -> float | None:
    """Accounting has one figure for the whole run, so a part of the run gets its share."""
    energy_j, elapsed_s = row.job.usage.energy_j, row.job.elapsed_s
    if energy_j is None or not elapsed_s:
        return energy_j
    return energy_j * min(1, hours(row) * HOUR / elapsed_s)


def gpu_hours_by_type(rows: Iterable[JobRow]) -> dict[str, float]:
    found: dict[str, float] = {}
    for row in rows:
        if row.counted:
            for gpu_type, count in row.job.gpu_amounts.items():
                found[gpu_type] = found.get(gpu_type, 0) + count * hours(row)
    return dict(sorted(found.items()))


def _days(span: Span) -> Iterator[tuple[date, Span]]:
    """A part for each local day. A day may have 23 or 25 hours."""
    day = date.fromtimestamp(span.start)
    while (end := midnight(day + _ONE_DAY)) < span.end:
        yield day, Span(span.start, end, span.share)
        day, span = day + _ONE_DAY, Span(end, span.end, span.share)
    yield day, span


def by_day(row: JobRow) -> Iterator[tuple[str | None, JobRow]]:
    if not row.counted:
        yield None, row
        return
    for day, part in _days(row.counted):
        yield day.isoformat(), row if part is row.counted else JobRow(row.job, part)


def by_type(row: JobRow) -> Iterator[tuple[str | None, JobRow]]:
    """A piece for each type: as if the whole job had run for that type's share of the time."""
    job, counted = row.job, row.counted
    if len(job.gpus_by_type) <= 1 or not job.gpus:
        yield next(iter(job.gpu_amounts), None), row
        return
    for gpu_type, count in job.gpus_by_type.items():
        span = counted and counted._replace(share=counted.share * count / job.gpus)
        yield gpu_type, JobRow(job._replace(gpus_by_type={gpu_type: job.gpus}), span)


def daily_gpu_hours(rows: Iterable[JobRow], window: Span) -> dict[date, dict[str, float]]:
    """Every day from the window's start, or where it has none, from the first run."""
    found: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in rows:
        if row.counted and row.job.gpu_amount:
            for day, part in _days(row.counted):
                for gpu_type, count in row.job.gpu_amounts.items():
                    found[day][gpu_type] += count * part.seconds / HOUR
    if not found:
        return {}
    first = date.fromtimestamp(window.start) if window.start else min(found)
    count = (date.fromtimestamp(window.end - 1) - first).days + 1
    return {(day := first + n * _ONE_DAY): dict(found[day]) for n in range(count)}


def wait_s(run: Job) -> float | None:
    return None if run.start is None or run.submit is None else max(0, run.start - run.submit)


def cpu_efficiency_pct(run: Job) -> float | None:
    return percent(run.usage.cpu_s, (run.cpus or 0) * (run.elapsed_s or 0))


def memory_efficiency_pct(run: Job) -> float | None:
    """Unknown after an out-of-memory kill, whose peak falls between two samples."""
    return (
        None if run.state == "OUT_OF_MEMORY" else percent(run.usage.mem_peak_bytes, run.mem_bytes)
    )


def time_efficiency_pct(run: Job) -> float | None:
    limited = run.start is not None and run.limit_s != float("inf")
    return percent(run.elapsed_s, run.limit_s) if limited else None
