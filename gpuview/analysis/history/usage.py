"""Computes what runs used inside a window of time, and how efficiently they used it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from gpuview.analysis.arrays import job_row
from gpuview.analysis.gpus.recorded import by_raw_id, with_recorded_usage
from gpuview.analysis.history.pieces import placement, spans_by
from gpuview.analysis.history.waste import with_measured_time
from gpuview.analysis.labels import Inventory, typed_job
from gpuview.model.gpu_time import GpuTime, Period, summed
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import ENDED_STATES, MOST_BELIEVED, Job, JobRow, Span
from gpuview.model.recording import Recording
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing
from gpuview.model.units import HOUR, known_total, percent, total

ROUNDING_S = 2
NEARLY_FULL = 0.9  # as a share of the memory limit


def join_runs(
    histories: Sequence[History],
    inventory: Inventory,
    settings: Settings,
    recordings: Listing[Recording] | None = None,
    periods: Sequence[Period] = (),
) -> Sequence[JobRow]:
    """Returns a row for each run, with its GPU types and measured use, the newest first."""
    recorded = by_raw_id(recordings.rows if recordings else ())
    rates = dict(settings.gpu_rates)

    def row_of(run: Job, window: Span) -> JobRow:
        if run.raw_id in recorded:
            run = with_recorded_usage(run, recorded[run.raw_id])
        row = counted_in(window, typed_job(run, inventory, settings.gpu_labels))
        if len(run.nodes) > 1 and run.gpus:
            row = row._replace(placed=placement(row.job, inventory))
        row = row._replace(rates=rates) if rates else row
        return with_measured_time(row, periods, inventory, settings)

    rows = (row_of(run, history.window) for history in histories for run in history.rows)
    return sorted(rows, key=lambda row: (row.job.submit or 0, row.job.start or 0), reverse=True)


def with_recent_ends(
    rows: Sequence[JobRow],
    ended: Sequence[Job],
    query: HistoryQuery,
    histories: Sequence[History],
    inventory: Inventory,
    settings: Settings,
) -> Sequence[JobRow]:
    """Returns the rows, updated with my jobs that have ended since the history was read.

    A history is read only once, so these jobs come from the queue.
    """

    def is_asked_for(job: Job) -> bool:
        names = (query.users, job.user), (query.jobs, job.number), (query.accounts, job.account)
        return query.end is None and all(not wanted or name in wanted for wanted, name in names)

    window = histories[0].window
    new = {job.run_key: job for job in ended if is_asked_for(job)}
    last_starts = {job.key: job.start or math.inf for job in new.values()}
    kept = []
    for row in rows:
        run = row.job
        if run.key in last_starts:
            if run.has_ended:
                new.pop(run.run_key, None)
            elif (run.start or run.submit or 0) <= last_starts[run.key]:
                continue  # it has ended since; a later run is that of a requeued job
        kept.append(row)
    recent = join_runs([History(tuple(new.values()), window=window)], inventory, settings)
    return [*recent, *kept]


def counted_in(window: Span, run: Job) -> JobRow:
    """Returns the run's row, which counts only the part of the run inside the window."""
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
    if (gpus := row.job.gpu_amount) is None:
        return None
    if row.members:
        return sum(gpu_hours(member) or 0 for member in row.members)
    if row.counted:
        return gpus * (row.counted.seconds / HOUR)
    return None if _has_unknown_time(row) else 0


def hours_measured(figure: str, row: JobRow) -> float | None:
    """Returns a figure of the row's GpuTime in hours, or None if that was not measured."""
    if row.members:
        return known_total(hours_measured(figure, member) for member in row.members)
    measured = row.measured
    if not measured or not measured.portions or figure in measured.unknown:
        return None
    seconds: float = getattr(measured.total, figure)
    return seconds / HOUR


def measured_hours(rows: Iterable[JobRow]) -> dict[str, float]:
    """Returns each figure of GpuTime that is known of any of the rows, in hours."""
    by_unknown = defaultdict[tuple[str, ...], list[GpuTime]](list)
    for measured in (row.measured for row in rows):
        if measured and measured.portions:
            by_unknown[measured.unknown] += (each.time for each in measured.portions)
    found: dict[str, float] = {}
    for unknown, times in by_unknown.items():
        whole = summed(times)
        for figure in {*GpuTime._fields, "wasted_s"}.difference(unknown):
            found[figure] = found.get(figure, 0) + getattr(whole, figure) / HOUR
    return found


def cost(row: JobRow) -> float | None:
    """Returns the cost of the row's GPU-hours, or None unless each of its GPU types has a rate."""
    if row.members:
        return total(map(cost, row.members))
    if not row.rates or gpu_hours(row) is None:
        return None
    used = gpu_hours_by_type([row])
    if any(amount and name.lower() not in row.rates for name, amount in used.items()):
        return None
    return sum(amount * row.rates.get(name.lower(), 0) for name, amount in used.items())


def cpu_hours(row: JobRow) -> float | None:
    return None if row.job.cpus is None or _has_unknown_time(row) else row.job.cpus * hours(row)


def counted_energy_j(row: JobRow) -> float | None:
    """Returns the energy of the counted part of the run.

    Accounting has one figure for the whole run, so a part gets its share by time.
    """
    energy_j = row.job.usage.energy_j
    elapsed_s = row.job.elapsed_s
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


def daily_gpu_hours(rows: Iterable[JobRow]) -> dict[date, float]:
    found: dict[date, float] = defaultdict(float)
    for row in rows:
        if row.counted and (gpus := row.job.gpu_amount):
            for day, part in spans_by("day", row.counted):
                found[day] += gpus * part.seconds / HOUR
    return {day: hours for day, hours in found.items() if hours}


def wait_s(run: Job) -> float | None:
    return None if run.start is None or run.submit is None else max(0, run.start - run.submit)


def eligible_wait_s(run: Job) -> float | None:
    return None if run.start is None or run.eligible is None else max(0, run.start - run.eligible)


def cpu_efficiency_pct(run: Job) -> float | None:
    return percent(run.usage.cpu_s, (run.cpus or 0) * (run.elapsed_s or 0))


def memory_efficiency_pct(run: Job) -> float | None:
    """Returns peak memory as a percentage of the request, or None where the peak would mislead.

    A run killed for lack of memory peaked between two samples. A peak that includes the page cache
    can fill any limit.
    """
    pct = percent(run.usage.mem_peak_bytes, run.mem_bytes)
    most = NEARLY_FULL if run.usage.peak_has_page_cache else MOST_BELIEVED
    return None if run.state == "OUT_OF_MEMORY" or (pct or 0) > 100 * most else pct


def time_efficiency_pct(run: Job) -> float | None:
    limited = run.start is not None and run.limit_s != float("inf")
    return percent(run.elapsed_s, run.limit_s) if limited else None
