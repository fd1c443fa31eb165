"""The history's table: a row for each run, and the totals of groups of them."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from gpuview.analysis import usage
from gpuview.model.job import FAILED_STATES, JobRow
from gpuview.model.units import known_total
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Group
from gpuview.views.jobs.run_columns import RUNS


def _hours_by_type(groups: Sequence[Group[JobRow]]) -> tuple[Column[Group[JobRow]], ...]:
    def column(gpu_type: str) -> Column[Group[JobRow]]:
        def value(group: Group[JobRow]) -> float | None:
            return _by_type(group).get(gpu_type)

        return Column[Group[JobRow]](
            f"type {gpu_type}",
            gpu_type,
            help=f"GPU-hours on {gpu_type}",
            value=value,
            type=column_types.AMOUNT,
            priority=1,
            exported=False,
        )

    return tuple(
        map(column, sorted({gpu_type for group in groups for gpu_type in _by_type(group)}))
    )


def _by_type(group: Group[JobRow]) -> dict[str, float]:
    return group.total(usage.gpu_hours_by_type)


def _sum(figure: Callable[[JobRow], float | None]) -> Callable[[Group[JobRow]], float | None]:
    def add_up(runs: Sequence[JobRow]) -> float | None:
        return known_total(map(figure, runs))

    return lambda group: group.total(add_up)


def _failed_gpu_hours(row: JobRow) -> float | None:
    hours = usage.gpu_hours(row)
    return 0.0 if hours and row.job.state not in FAILED_STATES else hours


def _job_hashes(rows: Sequence[JobRow]) -> "array[int]":
    """Unlike a count, these add up where a job has runs in several parts; a million take 8 MB."""
    return array(
        "q", set(map(hash, map(attrgetter("job.scheduler", "job.cluster", "job.id"), rows)))
    )


def _job_count(group: Group[JobRow]) -> int:
    return group.derived(_count_distinct, _job_hashes)


def _count_distinct(hashes: "array[int]") -> int:
    return len(set(hashes))


def _of_type(row: JobRow, wanted: Filter) -> JobRow:
    """Under type:h100, a run that also had A100s counts only its H100s."""
    if len(row.job.gpus_by_type) < 2:
        return row
    admits = partial(wanted.admits, "type", column_types.GPU_TYPE)
    kept = {name: count for name, count in row.job.gpus_by_type.items() if admits(name)}
    if not kept:
        return row
    return row._replace(job=row.job._replace(gpus=sum(kept.values()), gpus_by_type=kept))


HISTORY = replace(
    RUNS,
    narrow=_of_type,
    groupings=("account", "user", "partition", "type", "state", "day", "group", "qos", "cluster"),
    pieces={"type": usage.by_type, "day": usage.by_day},
    totals=(
        Column[Group[JobRow]](
            "gpu_hours",
            "GPU-h",
            help="GPUs times the hours that lie inside the window",
            value=_sum(usage.gpu_hours),
            type=column_types.AMOUNT,
            priority=ALWAYS,
            tone=lambda _: "bold",
        ),
        Column[Group[JobRow]](
            "jobs",
            "Jobs",
            help="Jobs and array tasks; a requeued one counts once",
            value=_job_count,
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Column[Group[JobRow]](
            "gpu_hours_by_type",
            "By type",
            help="GPU-hours by type",
            value=_by_type,
            type=column_types.BY_TYPE,
        ),
        Column[Group[JobRow]](
            "failed_gpu_hours",
            "Failed GPU-h",
            help="GPU-hours of runs that failed or timed out",
            value=_sum(_failed_gpu_hours),
            type=column_types.AMOUNT,
            priority=1,
        ),
        Column[Group[JobRow]](
            "cpu_hours",
            "CPU-h",
            help="CPUs times hours",
            value=_sum(usage.cpu_hours),
            type=column_types.AMOUNT,
            priority=2,
        ),
        Column[Group[JobRow]](
            "energy_j",
            "Energy",
            help="Of the runs that have a figure",
            value=_sum(usage.counted_energy_j),
            type=column_types.ENERGY,
            priority=3,
        ),
    ),
    more_totals=_hours_by_type,
    total_row=True,
)
