"""A row for each GPU, and a cell for each step of time."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from gpuview.analysis.timeline import Lane, NodePast
from gpuview.model.gpu import NOBODY, Holder, Sample
from gpuview.model.hostlist import short_name
from gpuview.model.units import DAY, HOUR, MINUTE, iso_time, mean
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, cell, fit
from gpuview.text.charts import ramp
from gpuview.views.cluster_column import cluster_column

CELL_WIDTH, WIDEST_CELL = 9, 14
STEPS_S = (
    5 * MINUTE,
    10 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    3 * HOUR,
    4 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
)
TIMELINE_LEGEND = (
    *(
        (cell(label, ramp(pct)), "")
        for label, pct in (("0", 0), ("<25", 1), ("<50", 25), ("<75", 50))
    ),
    (cell("≤100", ramp(100)), "% busy"),
    (UNKNOWN, "no reading"),
    (cell("?", "dim"), "holder unknown"),
    (cell("r", "dim"), "reserved node"),
)


def _steps(past: NodePast, width: int) -> tuple[int, int]:
    """How many cells, and how wide. gpudash has a sample only every ten minutes."""
    window = past.end - past.start
    finest = 10 * MINUTE if window <= HOUR else window / 14
    step = next((s for s in STEPS_S if s >= finest and window / s <= width // CELL_WIDTH), window)
    count = max(1, round(window / step))
    return count, min(WIDEST_CELL, width // count)


def _times(lane: Lane, width: int) -> Cell:
    past = lane.past
    count, each = _steps(past, width)
    layout = "%H:%M" if past.end - past.start <= DAY else "%a %H:%M"
    ends = (past.start + (past.end - past.start) * (at + 1) / count for at in range(count))
    return cell(
        "".join(datetime.fromtimestamp(end).strftime(layout).rjust(each) for end in ends), "head"
    )


def _step(samples: Sequence[Sample], width: int) -> Cell:
    """The last holder in the step, with the mean of that holder's own samples."""
    holder: Holder | None = samples[-1].holder if samples else None
    util = mean(sample.util_pct for sample in samples if sample.holder == holder)
    if holder and holder.offline:
        return cell("offline", "bad")
    if holder == NOBODY and not util:
        return cell("free", "good")
    if util is None and holder is None:
        return UNKNOWN
    name = (holder and (holder.user or holder.job)) or "?"
    figure = "-" if util is None else str(max(round(util), 1) if util else 0)
    who = fit(
        cell(name, ramp(util) if util is not None else ""),
        min(len(name), width - 2 - max(2, len(figure))),
    )
    return who + cell(f" {figure:>2}", ramp(util))


def _cells(lane: Lane, width: int) -> Cell:
    past = lane.past
    count, each = _steps(past, width)
    steps: list[list[Sample]] = [[] for _ in range(count)]
    for sample in lane.samples:
        share = (sample.time - past.start) / (past.end - past.start)
        steps[min(count, math.ceil(count * share)) - 1].append(sample)
    return sum((fit(_step(step, each), each, right=True) for step in steps), ())


def _node(lane: Lane, _width: int) -> Cell:
    node = lane.past.node
    if lane.at:
        return cell(short_name(node.name), "track")
    return cell(short_name(node.name), "bold") + cell(" r" if node.reserved else "", "dim")


def _state(holder: Holder | None) -> str | None:
    if holder is None:
        return None
    return "down" if holder.offline else "free" if holder == NOBODY else "used"


def _exported(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    return [
        {
            "time": iso_time(sample.time),
            "user": sample.holder and sample.holder.user,
            "job": sample.holder and sample.holder.job,
            "util_pct": sample.util_pct,
            "state": _state(sample.holder),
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
            help="The node; r marks one that is reserved",
            value=lambda lane: lane.past.node.name,
            type=column_types.NODE,
            priority=ALWAYS,
            aliases=("host",),
            draw=_node,
            min_width=12,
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
            help="Its mean utilisation in this time",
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
            help="Holder and mean utilisation in the step that ends at that time",
            value=lambda lane: lane.samples,
            type=_SAMPLES,
            priority=ALWAYS,
            draw=_cells,
            draw_heading=_times,
            min_width=54,
            max_width=170,
        ),
    ),
    key=lambda lane: (lane.past.node.scheduler, lane.past.node.id, lane.gpu.reading.label),
)
