"""The history's table: a row for each run, and the ways to group them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpuview.analysis.history import pieces
from gpuview.model.job import UNKNOWN_TYPE, JobRow
from gpuview.tables import column_types
from gpuview.tables.column import Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import TIME_GROUPINGS
from gpuview.views.history.totals import TOTALS, Runs, hours_by_type
from gpuview.views.jobs.run_columns import RUNS
from gpuview.views.view import RenderContext


def _types_of(groups: Iterable[Runs]) -> set[str]:
    return {gpu_type for group in groups for gpu_type in hours_by_type(group)}


def _drawn_by_type(groups: Sequence[Runs]) -> tuple[Column[Runs], ...]:
    """Returns a column of GPU-hours for each GPU type.

    Returns no columns if each group has only one type, which its name already shows.
    """

    def column(gpu_type: str) -> Column[Runs]:
        return Column[Runs](
            f"type {gpu_type}",
            gpu_type,
            help=f"GPU-hours on {gpu_type}",
            value=lambda group: hours_by_type(group).get(gpu_type),
            type=column_types.AMOUNT,
            priority=2,
            exported=False,
        )

    if all(hours_by_type(group).keys() <= set(group.names) for group in groups):
        return ()
    return tuple(map(column, sorted(_types_of(groups))))


def type_columns(rows: Sequence[Any], context: RenderContext) -> list[Column[Any]]:
    """Returns a column for each GPU type, with a run's GPUs or a group's GPU-hours of that type.

    Every type that the cluster has today gets a column, whether it was used or not.
    """
    is_grouped = context.group_by is not None
    key = "gpu_hours" if is_grouped else "gpus"

    def amounts(row: Any) -> Any:
        return hours_by_type(row) if is_grouped else row.job.gpu_amounts

    def column(gpu_type: str) -> Column[Any]:
        known = TOTALS[0].value if is_grouped else lambda row: row.job.gpu_amount
        return Column[Any](
            f"{key}_{gpu_type}",
            gpu_type,
            help=f"Of {gpu_type}",
            value=lambda row: None if known(row) is None else amounts(row).get(gpu_type, 0),
            type=column_types.AMOUNT,
        )

    today = (slot.shown for node in context.state.schedule.nodes for slot in node.gpus)
    return list(map(column, sorted({*today, *(name for row in rows for name in amounts(row))})))


def _of_type(row: JobRow, wanted: Filter) -> JobRow:
    """Returns the row with only the GPU types that the filter admits.

    Under type:h100, a run that also had A100s counts only its H100s.
    """
    if len(row.job.gpus_by_type) < 2:
        return row
    admits = partial(wanted.admits, "type", column_types.GPU_TYPE)
    kept = {name: count for name, count in row.job.gpus_by_type.items() if admits(name)}
    if not kept:
        return row
    gpus = sum(kept.values())
    return row._replace(
        job=row.job._replace(gpus=gpus, gpus_by_type=kept),
        measured=pieces.measured_on(row, gpus / (row.job.gpus or gpus), types=kept),
    )


HISTORY = replace(
    RUNS,
    narrow=_of_type,
    groupings=(
        "account", "user", "partition", "type", "node", "state", *TIME_GROUPINGS, "group", "qos",
        "cluster",
    ),
    group_labels={"type": {None: "(no GPU)", UNKNOWN_TYPE: "(type not recorded)"}},
    within={"node": "cluster"},
    pieces={
        "type": pieces.by_type,
        "node": pieces.by_node,
        **{period: partial(pieces.by_time, period) for period in TIME_GROUPINGS},
    },
    capacity_groupings=("type", "node", "cluster", *TIME_GROUPINGS),
    capacity_filters=("type", "cluster"),
    totals=TOTALS,
    more_totals=_drawn_by_type,
    total_row=True,
    totals_csv_last=(
        "wasted_gpu_hours", "idle_gpu_hours", "measured_gpu_hours", "gpu_coverage_pct",
        "occupancy_pct", "down_pct", "capacity_gpu_hours", "down_gpu_hours", "wait_median_s",
        "wait_p90_s", "cost", "hung_gpu_hours", "low_use_gpu_hours", "wasted_pct", "gpu_util_pct",
        "maybe_hung_gpu_hours",
    ),
)  # fmt: skip
