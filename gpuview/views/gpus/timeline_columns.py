"""The timeline's table: a row for each GPU, and a character for each step of time."""

from collections.abc import Sequence
from typing import Any

from gpuview.analysis.gpus.lanes import Lane
from gpuview.model.gpu import Sample
from gpuview.model.hostlist import short_name
from gpuview.model.units import format_percent, iso_time, mean
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, without_middle
from gpuview.text.charts import util_tone
from gpuview.views.cluster_column import cluster_column
from gpuview.views.gpus.heat_map import draw_axis, draw_lane, holder_state
from gpuview.views.gpus.states import state_cell

WIDEST = 400
WIDEST_NAME = 16


def _node(lane: Lane, _width: int) -> Cell:
    name = cell(short_name(lane.past.node.name), "dim" if lane.at else "bold")
    return without_middle(name, WIDEST_NAME)


def _now(lane: Lane, _width: int) -> Cell:
    gpu = lane.gpu
    util_pct = lane.gpu.reading.util_pct
    if gpu.state == "used" and gpu.trouble == "bad" and (gpu.is_sick or gpu.is_hung):
        return cell("sick" if gpu.is_sick else "hung", "bad-badge")
    if gpu.state != "used":
        return state_cell(gpu.state)
    if util_pct is not None:
        return cell(format_percent(util_pct), util_tone(util_pct, not gpu.inferred))
    return cell(next(iter(gpu.users), "used"))


def _exported(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    return [
        {
            "time": iso_time(sample.time),
            "user": sample.holder and sample.holder.user,
            "job": sample.holder and sample.holder.job,
            "util_pct": sample.util_pct,
            "state": holder_state(sample.holder),
        }
        for sample in samples
    ]


def _names(holders: Any, field: str) -> tuple[str, ...]:
    return tuple(
        sorted({name for holder in holders if holder and (name := getattr(holder, field))})
    )


_SAMPLES = column_types.ColumnType(lambda _: "", len, _exported, lambda _: lambda _: False)

TIMELINE = Table(
    "GPU",
    (
        cluster_column(lambda lane: lane.past.node.cluster),
        Column[Lane](
            "node",
            "Node",
            help="The node",
            value=lambda lane: lane.past.node.name,
            type=column_types.NODE,
            priority=ALWAYS,
            aliases=("host",),
            draw=_node,
            min_width=WIDEST_NAME,
        ),
        Column[Lane](
            "label",
            "#",
            help="The GPU's index",
            value=lambda lane: lane.gpu.reading.label,
            type=column_types.LABEL,
            priority=ALWAYS,
            aliases=("gpu",),
            exported=False,
        ),
        Column[Lane](
            "index",
            "Index",
            help="The card's index",
            value=lambda lane: lane.gpu.reading.index,
            type=column_types.COUNT,
        ),
        Column[Lane](
            "mig_index",
            "MIG slice",
            help="The slice's index on its card",
            value=lambda lane: lane.gpu.reading.slice_index,
            type=column_types.COUNT,
        ),
        Column[Lane](
            "type",
            "Type",
            help="Its type",
            value=lambda lane: lane.gpu.type,
            type=column_types.GPU_TYPE,
        ),
        Column[Lane](
            "util_pct",
            "Mean util",
            help="Its mean utilisation over the time shown",
            value=lambda lane: mean(s.util_pct for s in lane.samples),
            type=column_types.PERCENT,
            aliases=("util",),
        ),
        Column[Lane](
            "users",
            "Users",
            help="Who held it; a filter keeps each node where they appear",
            value=lambda lane: _names((s.holder for s in lane.samples), "user"),
            type=column_types.USERS,
            aliases=("user",),
            filter_value=lambda lane: _names(lane.past.holders, "user"),
        ),
        Column[Lane](
            "jobs",
            "Jobs",
            help="The jobs that held it",
            value=lambda lane: _names((s.holder for s in lane.samples), "job"),
            type=column_types.JOBS,
            aliases=("job",),
            filter_value=lambda lane: _names(lane.past.holders, "job"),
        ),
        Column[Lane](
            "samples",
            "Time",
            help="Who held it, and how busy it was",
            value=lambda lane: lane.samples,
            type=_SAMPLES,
            priority=ALWAYS,
            draw=draw_lane,
            draw_heading=draw_axis,
            min_width=30,
            max_width=WIDEST,
        ),
        Column[Lane](
            "now",
            "Now",
            help="Its utilisation, holder or state",
            value=lambda lane: lane.gpu.state,
            priority=ALWAYS,
            draw=_now,
            min_width=8,
            exported=False,
        ),
    ),
    key=lambda lane: (lane.past.node.scheduler, lane.past.node.id, lane.gpu.reading.label),
    trouble=lambda lane: lane.gpu.trouble,
    csv_last=("cluster",),
)
