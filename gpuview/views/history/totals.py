"""The columns of totals for a group of runs.

Each total comes from sums, so that a long history need not be kept in memory.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from gpuview.analysis.history import usage
from gpuview.analysis.history.occupancy import DOWN, IN_DOUBT, UNTOLD
from gpuview.model.job import FAILED_STATES, JobRow
from gpuview.model.units import known_total, percent
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group
from gpuview.views.jobs.run_columns import WASTE

Runs = Group[JobRow]
Figure = Callable[[Runs], float | None]


def hours_by_type(group: Runs) -> dict[str, float]:
    return group.total(usage.gpu_hours_by_type)


def _sum(figure: Callable[[JobRow], float | None]) -> Figure:
    def add_up(runs: Sequence[JobRow]) -> float | None:
        return known_total(map(figure, runs)) if runs else 0

    return lambda group: group.total(add_up)


_gpu_hours = _sum(usage.gpu_hours)


def _failed_gpu_hours(row: JobRow) -> float | None:
    hours = usage.gpu_hours(row)
    return 0.0 if hours and row.job.state not in FAILED_STATES else hours


def _job_hashes(rows: Sequence[JobRow]) -> "array[int]":
    """Returns a hash for each distinct job, from which the jobs are counted.

    Unlike counts, hashes can be merged when a job has runs in several parts of the history. A
    million of them take 8 MB.
    """
    return array(
        "q", set(map(hash, map(attrgetter("job.scheduler", "job.cluster", "job.id"), rows)))
    )


def _count_distinct(hashes: "array[int]") -> int:
    return len(set(hashes))


def _measured(figure: str) -> Figure:
    return lambda group: group.total(usage.measured_hours).get(figure)


def _waste_total(column: Column[JobRow], priority: int | None) -> Column[Runs]:
    alike: Any = column
    total: Column[Runs] = replace(alike, value=_measured(column.key.replace("_gpu_hours", "_s")))
    return total.with_priority(priority)


def _share(part: Figure, whole: Figure) -> Figure:
    return lambda group: percent(part(group), whole(group))


def _waits(rows: Sequence[JobRow]) -> "array[float]":
    """Returns how long each run waited from becoming eligible to starting.

    A run counts once, and only in the period in which it started.
    """
    waits = {
        (job.raw_id, job.cluster, job.start): job.start - job.eligible
        for job, counted in map(attrgetter("job", "counted"), rows)
        if job.eligible and counted and counted.start == job.start
    }
    return array("f", waits.values())


def _percentiles(waits: "array[float]") -> Mapping[int, float]:
    """Returns the 50th and 90th percentiles of the waits, interpolated linearly."""
    if not waits:
        return {}
    in_order = sorted(waits)
    found = {}
    for pct in (50, 90):
        at, rest = divmod((len(waits) - 1) * pct, 100)
        low, high = (max(0, in_order[min(each, len(waits) - 1)]) for each in (at, at + 1))
        found[pct] = low + (high - low) * rest / 100
    return found


def _wait(pct: int) -> Figure:
    return lambda group: group.derived(_percentiles, _waits).get(pct)


def _costs(rows: Sequence[JobRow]) -> float | None:
    """Returns the total cost of the rows.

    It is NaN if a GPU type has no rate, so that any further sum is unknown too.
    """
    costs = (usage.cost(row) for row in rows if row.rates and usage.gpu_hours(row) is not None)
    return known_total(math.nan if each is None else each for each in costs)


def _cost(group: Runs) -> float | None:
    cost = group.total(_costs)
    return None if cost is None or math.isnan(cost) else cost


def _hours_by_state(rows: Sequence[JobRow]) -> dict[str, float]:
    hours: dict[str, float] = defaultdict(float)
    for row in rows:
        hours[row.job.state] += usage.gpu_hours(row) or 0
    return hours


def _capacity(group: Runs) -> float | None:
    if not group.capacity:
        return None
    hours = group.capacity.total(_hours_by_state)
    if round(hours.get(IN_DOUBT, 0), 3):
        return None
    return sum(amount for state, amount in hours.items() if state not in (DOWN, IN_DOUBT))


def _down(group: Runs) -> float | None:
    hours = group.capacity.total(_hours_by_state) if group.capacity else None
    return None if hours is None or UNTOLD in hours else hours.get(DOWN, 0)


def _others_hours(rows: Sequence[JobRow]) -> float:
    """Returns the GPU-hours of other schedulers' runs.

    Occupancy leaves them out, since only Slurm's capacity is known.
    """
    return sum(usage.gpu_hours(row) or 0 for row in rows if row.job.scheduler != SLURM.name)


def _occupancy_pct(group: Runs) -> float | None:
    hours = _gpu_hours(group)
    others = group.total(_others_hours)
    return None if hours is None else percent(hours - others, _capacity(group))


def _total(
    key: str, heading: str, meaning: str, value: Figure, priority: int | None, **more: Any
) -> Column[Runs]:
    usual: dict[str, Any] = {"type": column_types.AMOUNT}
    return Column[Runs](key, heading, help=meaning, value=value, priority=priority, **usual | more)


_WASTED, _IDLE, _HUNG, _MAYBE_HUNG, _LOW_USE, _MEASURED = WASTE

TOTALS = (
    _total(
        "gpu_hours",
        "GPU-h",
        "GPUs times the hours that lie inside the window",
        _gpu_hours,
        ALWAYS,
        tone=lambda _: "bold",
    ),
    Column[Runs](
        "jobs",
        "Jobs",
        help="Jobs and array tasks; a requeued one counts once",
        value=lambda group: group.derived(_count_distinct, _job_hashes),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Column[Runs](
        "gpu_hours_by_type",
        "By type",
        help="GPU-hours by type",
        value=hours_by_type,
        type=column_types.BY_TYPE,
    ),
    _waste_total(_WASTED, priority=1),
    _total(
        "wasted_pct",
        "Wasted %",
        "The share of its measured GPU-hours that was wasted",
        _share(_measured("wasted_s"), _measured("measured_s")),
        2,
        type=column_types.PERCENT,
    ),
    _waste_total(_IDLE, priority=2),
    _waste_total(_HUNG, priority=2),
    _waste_total(_MAYBE_HUNG, priority=4),
    _waste_total(_LOW_USE, priority=4),
    _total(
        "gpu_util_pct",
        "Util",
        "The mean utilisation in its measured GPU-hours",
        _share(_measured("busy_s"), _measured("measured_s")),
        3,
        type=column_types.PERCENT,
        aliases=("util",),
    ),
    _waste_total(_MEASURED, priority=None),
    _total(
        "gpu_coverage_pct",
        "Measured",
        "The share of its GPU-hours whose utilisation is known",
        _share(_measured("measured_s"), _gpu_hours),
        1,
        type=column_types.PERCENT,
    ),
    _total(
        "occupancy_pct",
        "Occupied",
        "Its GPU-hours as a share of the capacity",
        _occupancy_pct,
        1,
        type=column_types.PERCENT,
        aliases=("occupancy",),
    ),
    _total(
        "down_pct",
        "Down",
        "GPU-hours of down or drained nodes, as a share of the capacity",
        lambda group: percent(_down(group), _capacity(group)),
        2,
        type=column_types.PERCENT,
    ),
    _total(
        "capacity_gpu_hours",
        "Capacity",
        "The GPU-hours of all nodes, whether used, free or down",
        _capacity,
        None,
    ),
    _total(
        "down_gpu_hours", "Down GPU-h", "GPU-hours of nodes that were down or drained", _down, None
    ),
    _total(
        "wait_median_s",
        "Wait",
        "The median wait of the runs that started, from when they were eligible",
        _wait(50),
        2,
        type=column_types.DURATION,
    ),
    _total(
        "wait_p90_s",
        "Wait 90%",
        "The 90th percentile of the wait, from eligible to started",
        _wait(90),
        3,
        type=column_types.DURATION,
    ),
    _total(
        "cost",
        "Cost",
        "Its GPU-hours at the rates in the settings",
        _cost,
        1,
        type=column_types.MONEY,
    ),
    _total(
        "failed_gpu_hours",
        "Failed GPU-h",
        "GPU-hours of runs that failed or timed out",
        _sum(_failed_gpu_hours),
        4,
    ),
    _total("cpu_hours", "CPU-h", "CPUs times hours", _sum(usage.cpu_hours), 5),
    _total(
        "energy_j",
        "Energy",
        "Energy used, summed over the runs that report it",
        _sum(usage.counted_energy_j),
        6,
        type=column_types.ENERGY,
    ),
)
