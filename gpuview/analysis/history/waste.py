"""Computes how much of a run's GPU time was measured, and how much was idle or in low use."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

from gpuview.analysis.labels import Inventory
from gpuview.model.gpu_time import UNUSED_PCT, GpuTime, Measured, Period, Portion
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, JobRow, Span
from gpuview.model.settings import Settings
from gpuview.model.units import mean, percent

ORIGIN = "prometheus"
NEARLY_AS_MUCH = 0.9
HANG_FIGURES = ("hung_s", "maybe_hung_s")


def with_measured_time(
    row: JobRow, periods: Sequence[Period], inventory: Inventory, settings: Settings
) -> JobRow:
    """Returns the row with its measured GPU time.

    Prometheus has the most detail, so it is used unless the run's own mean utilisation covers
    clearly more of the run.
    """
    run = row.job
    counted = row.counted
    if not counted or not (periods or run.usage.gpu_util_pct is not None):
        return row
    own = _from_its_mean(run, counted, settings)
    held_s = (run.gpus or 0) * counted.seconds
    is_summed = periods and held_s and not run.gpu_fraction
    portions = tuple(_portions(run, counted, periods, inventory)) if is_summed else ()
    if not portions:
        return row._replace(measured=own)
    if _is_too_short_to_be_idle(run, settings):
        portions = tuple(map(_without_idle_time, portions))
    measured = Measured(portions, () if periods[0].has_power else HANG_FIGURES)
    total = measured.total
    if own and total.measured_s < NEARLY_AS_MUCH * own.total.measured_s:
        return row._replace(measured=own)
    if not own:
        run = run.with_usage(
            gpu_util_pct=percent(total.busy_s, total.measured_s),
            gpu_origin=ORIGIN,
            gpu_coverage_pct=percent(
                total.measured_s, max(held_s, (run.gpus or 0) * (run.elapsed_s or 0))
            ),
        )
    if _unused_share(run, settings) == 1:
        measured = measured._replace(portions=tuple(map(_without_low_use, portions)))
    return row._replace(job=run, measured=measured)


def _is_too_short_to_be_idle(run: Job, settings: Settings) -> bool:
    return (run.elapsed_s or math.inf) < settings.idle_after_s


def _unused_share(run: Job, settings: Settings) -> float:
    """Returns the share of the run's GPUs that its verdict calls idle or unused, by their means."""
    means = [pct for _, _, pct in run.usage.gpu_utils] or [run.usage.gpu_util_pct]
    unused = [pct < UNUSED_PCT for pct in means if pct is not None]
    return 0 if _is_too_short_to_be_idle(run, settings) else mean(unused) or 0


def _without_low_use(portion: Portion) -> Portion:
    """Counts the blips of a run that did next to nothing as idle time."""
    time = portion.time
    return portion._replace(time=time._replace(idle_s=time.idle_s + time.low_use_s, low_use_s=0))


def _without_idle_time(portion: Portion) -> Portion:
    """Counts the quiet time of a run that is too short to be called idle as low use."""
    time = portion.time
    return portion._replace(time=time._replace(idle_s=0, low_use_s=time.low_use_s + time.idle_s))


def _from_its_mean(run: Job, counted: Span, settings: Settings) -> Measured | None:
    """Returns the run's measured time, judged by its mean utilisation.

    Its unused GPUs are idle throughout, and the others are in low use if their mean is low. A mean
    without a coverage figure is a summary from accounting, which covers the whole run.
    """
    util_pct = run.usage.gpu_util_pct
    coverage_pct = run.usage.gpu_coverage_pct
    if util_pct is None or not (gpus := run.gpu_amount):
        return None
    seconds = gpus * counted.seconds * (1 if coverage_pct is None else coverage_pct / 100)
    unused = _unused_share(run, settings)
    is_low = util_pct < (1 - unused) * settings.low_use_below_pct
    low_use_s = (1 - unused) * seconds if is_low else 0
    time = GpuTime(seconds, seconds * util_pct / 100, unused * seconds, low_use_s)
    unknown = HANG_FIGURES if unused else ("idle_s", *HANG_FIGURES)
    return Measured((Portion(counted.start, counted.end, None, time),), unknown)


def _portions(
    run: Job, counted: Span, periods: Sequence[Period], inventory: Inventory
) -> Iterator[Portion]:
    """Yields the run's GPU time in each period and on each node, capped at the time it held."""
    names = {
        name: {node_key(name), node_key(inventory.hostnames.get((run.cluster, name), name))}
        for name in run.nodes
    }
    all_gpus = sum(len(inventory.by_node.get((run.cluster, name), ())) for name in run.nodes)
    for period in periods[bisect_right(periods, counted.start, key=attrgetter("end")) :]:
        part = Span(max(counted.start, period.start), min(counted.end, period.end), counted.share)
        if not part.seconds:
            return
        found = [
            (node, gpu_time)
            for hosts, gpu_time in period.by_job.get(run.raw_id, ())
            if (node := next((n for n, its in names.items() if not its.isdisjoint(hosts)), None))
        ]
        if not found and run.gpus == all_gpus and part.share == 1:
            found = [(node, _on_node(period, its, part)) for node, its in names.items()]
        if measured_s := sum(gpu_time.measured_s for _, gpu_time in found):
            scale = min(1, (run.gpus or 0) * part.seconds / measured_s)
            for node, gpu_time in found:
                if gpu_time.measured_s:
                    yield Portion(part.start, part.end, node, gpu_time.times(scale))


def _on_node(period: Period, names: set[str], part: Span) -> GpuTime:
    """Returns a node's GPU time over the steps that lie wholly inside `part`."""
    totals = next((period.by_node[name] for name in sorted(names) if name in period.by_node), None)
    origin = math.ceil(period.start / period.step_s)
    first = math.ceil(part.start / period.step_s) - origin
    last = math.floor(part.end / period.step_s) - origin
    if not totals or last <= first:
        return GpuTime()
    return GpuTime(*(running[last] - running[first] for running in totals))
