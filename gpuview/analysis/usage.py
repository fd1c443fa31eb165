"""What runs used inside a window of time, and how well."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from gpuview.analysis.jobs import typed
from gpuview.analysis.memo import rests_on
from gpuview.model.dates import midnight
from gpuview.model.job import Job, Span
from gpuview.model.units import HOUR, percent
from gpuview.model.world import World

ROUNDING_S = 2

_ONE_DAY = timedelta(days=1)


@rests_on("slurm_history", "sge_history", "slurm_nodes")
def runs(world: World) -> list[Job]:
    """The newest first, each with the part of it that counts."""
    histories = filter(None, (world.slurm_history.data, world.sge_history.data))
    counted = [_counted(run, history.window) for history in histories for run in history.rows]
    return sorted(
        typed(world, counted), key=lambda run: (run.submit or 0, run.start or 0), reverse=True
    )


def _counted(run: Job, window: Span) -> Job:
    if run.start is None:
        return run
    start, end = max(run.start, window.start), min(run.end or window.end, window.end)
    wall_s = (run.end or window.end) - run.start
    suspended = run.elapsed_s is not None and run.elapsed_s < wall_s - ROUNDING_S
    share = (run.elapsed_s or 0) / wall_s if suspended else 1
    return run._replace(counted=Span(start, max(start, end), share))


def hours(run: Job) -> float:
    if run.members:
        return sum(map(hours, run.members))
    return run.counted.seconds / HOUR if run.counted else 0


def gpu_hours(run: Job) -> float | None:
    if run.members:
        return None if run.gpus is None else sum(gpu_hours(each) or 0 for each in run.members)
    return None if run.gpus is None else run.gpus * hours(run)


def cpu_hours(run: Job) -> float | None:
    return None if run.cpus is None else run.cpus * hours(run)


def counted_energy_j(run: Job) -> float | None:
    """Accounting has one figure for the whole run, so a part of it gets its share."""
    if run.energy_j is None or not run.elapsed_s:
        return run.energy_j
    return run.energy_j * min(1, hours(run) * HOUR / run.elapsed_s)


def gpu_hours_by_type(listed: Iterable[Job]) -> dict[str, float]:
    found: dict[str, float] = {}
    for run in listed:
        for kind, count in run.gpus_by_type.items() if run.counted else ():
            found[kind] = found.get(kind, 0) + count * hours(run)
    return dict(sorted(found.items()))


def _days(span: Span) -> Iterator[tuple[date, Span]]:
    """A part for each local day. A day may have 23 or 25 hours."""
    day = date.fromtimestamp(span.start)
    while (end := midnight(day + _ONE_DAY)) < span.end:
        yield day, Span(span.start, end, span.share)
        day, span = day + _ONE_DAY, Span(end, span.end, span.share)
    yield day, span


def by_day(run: Job) -> Iterator[tuple[str | None, Job]]:
    if not run.counted:
        yield None, run
        return
    for day, part in _days(run.counted):
        yield day.isoformat(), run if part is run.counted else run._replace(counted=part)


def by_type(run: Job) -> Iterator[tuple[str | None, Job]]:
    """A piece for each type: as if the whole job had run for that type's share of the time."""
    if len(run.gpus_by_type) <= 1 or not run.gpus:
        yield next(iter(run.gpus_by_type), None), run
        return
    for kind, count in run.gpus_by_type.items():
        span = run.counted and run.counted._replace(share=run.counted.share * count / run.gpus)
        yield kind, run._replace(gpus_by_type={kind: run.gpus}, counted=span)


def daily_gpu_hours(listed: Iterable[Job], window: Span) -> dict[date, dict[str, float]]:
    """Every day from the window's start, or where it has none, from the first run."""
    found: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for run in listed:
        for day, part in _days(run.counted) if run.gpus and run.counted else ():
            for kind, count in run.gpus_by_type.items():
                found[day][kind] += count * part.seconds / HOUR
    if not found:
        return {}
    first = date.fromtimestamp(window.start) if window.start else min(found)
    count = (date.fromtimestamp(window.end - 1) - first).days + 1
    return {(day := first + n * _ONE_DAY): dict(found[day]) for n in range(count)}


def wait_s(run: Job) -> float | None:
    return None if run.start is None or run.submit is None else max(0, run.start - run.submit)


def cpu_efficiency_pct(run: Job) -> float | None:
    return None if run.members else percent(run.cpu_s, (run.cpus or 0) * (run.elapsed_s or 0))


def memory_efficiency_pct(run: Job) -> float | None:
    """The peak that ended a run falls between two samples."""
    return None if run.state == "OUT_OF_MEMORY" else percent(run.mem_peak_bytes, run.mem_bytes)


def time_efficiency_pct(run: Job) -> float | None:
    limited = run.start is not None and run.limit_s != float("inf")
    return percent(run.elapsed_s, run.limit_s) if limited else None
