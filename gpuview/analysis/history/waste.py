"""Computes how much of a run's GPU time was measured, and how much of that went unused."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

from gpuview.analysis.labels import Inventory
from gpuview.model.gpu_time import GpuTime, Period
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, JobRow, Measured, Span
from gpuview.model.units import percent

ORIGIN = "prometheus"
NEARLY_AS_MUCH = 0.9


def with_measured_time(row: JobRow, periods: Sequence[Period], inventory: Inventory) -> JobRow:
    """Returns the row with its measured, wasted and idle shares of GPU time.

    Prometheus has the most detail, so it is used unless the run's own mean utilisation covers
    clearly more of the run.
    """
    run = row.job
    counted = row.counted
    if not counted or not (periods or run.usage.gpu_util_pct is not None):
        return row
    own = _from_its_mean(run)
    held_s = (run.gpus or 0) * counted.seconds
    parts = _gpu_times(run, counted, periods, inventory) if held_s and not run.gpu_fraction else ()
    measured_s, busy_s, idle_s = map(sum, zip(GpuTime(), *parts, strict=True))
    if not measured_s or (own and measured_s / held_s < NEARLY_AS_MUCH * own.share):
        return row._replace(measured=own)
    if not own:
        run = run.with_usage(
            gpu_util_pct=percent(busy_s, measured_s),
            gpu_origin=ORIGIN,
            gpu_coverage_pct=percent(
                measured_s, max(held_s, (run.gpus or 0) * (run.elapsed_s or 0))
            ),
        )
    measured = Measured(measured_s / held_s, (measured_s - busy_s) / held_s, idle_s / held_s)
    return row._replace(job=run, measured=measured)


def _from_its_mean(run: Job) -> Measured | None:
    """Returns the measured and wasted shares that follow from the run's mean utilisation.

    A mean without a coverage figure is a summary from accounting, which covers the whole run.
    """
    util_pct = run.usage.gpu_util_pct
    coverage_pct = run.usage.gpu_coverage_pct
    if util_pct is None or not run.gpu_amount:
        return None
    share = 1 if coverage_pct is None else coverage_pct / 100
    return Measured(share, share * (1 - util_pct / 100))


def _gpu_times(
    run: Job, counted: Span, periods: Sequence[Period], inventory: Inventory
) -> Iterator[GpuTime]:
    """Yields the run's measured GPU time in each period, capped at the GPU time that it held."""
    names = [
        {node_key(name), node_key(inventory.hostnames.get((run.cluster, name), name))}
        for name in run.nodes
    ]
    all_gpus = sum(len(inventory.by_node.get((run.cluster, name), ())) for name in run.nodes)
    for period in periods[bisect_right(periods, counted.start, key=attrgetter("end")) :]:
        part = Span(max(counted.start, period.start), min(counted.end, period.end), counted.share)
        if not part.seconds:
            return
        found = [
            gpu_time
            for hosts, gpu_time in period.by_job.get(run.raw_id, ())
            if not all(each.isdisjoint(hosts) for each in names)
        ]
        if not found and run.gpus == all_gpus and part.share == 1:
            found = [_on_node(period, each, part) for each in names]
        total = GpuTime(*map(sum, zip(GpuTime(), *found, strict=True)))
        if total.measured_s:
            scale = min(1, (run.gpus or 0) * part.seconds / total.measured_s)
            yield GpuTime(*(seconds * scale for seconds in total))


def _on_node(period: Period, names: set[str], part: Span) -> GpuTime:
    """Returns a node's GPU time, summed over the steps that lie wholly inside `part`."""
    totals = next((period.by_node[name] for name in sorted(names) if name in period.by_node), None)
    origin = math.ceil(period.start / period.step_s)
    first = math.ceil(part.start / period.step_s) - origin
    last = math.floor(part.end / period.step_s) - origin
    if not totals or last <= first:
        return GpuTime()
    return GpuTime(*(running[last] - running[first] for running in totals))
