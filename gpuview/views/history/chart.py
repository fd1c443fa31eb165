"""Draws the lines above a history: whose runs it covers and when, and a chart of GPU-hours."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from gpuview.analysis.history import usage
from gpuview.model import roles
from gpuview.model.job import JobRow
from gpuview.model.units import format_amount, format_time, known_total
from gpuview.tables.selection import group
from gpuview.tables.table import TIME_GROUPINGS
from gpuview.text.cells import Cell, cell, fit, join, legend, spread, width_of
from gpuview.text.charts import category, stacked_graph
from gpuview.views.history.columns import HISTORY
from gpuview.views.queries import loaded_window
from gpuview.views.view import RenderContext

WIDEST_DAY = 24
MOST_LAYERS = 6


def whose_and_when(context: RenderContext) -> Cell:
    if not (window := loaded_window(context.state, context.scope)):
        return ()
    whose = ", ".join(context.scope.history.users) or "all users"
    if any(
        each.hidden
        for each in context.state.snapshots.of(roles.HISTORY, context.scope.history).values()
    ):
        whose = "only the runs that you may see"
    when = (
        f"{format_time(window.start)} to {format_time(window.end)}" if window.start else "any time"
    )
    return join([cell(whose, "bold"), cell(when)])


def scope_line(runs: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    if not (scope := whose_and_when(context)):
        return [()]
    hours = known_total(map(usage.gpu_hours, runs))
    total = () if hours is None else cell(format_amount(hours), "bold") + cell(" GPU-hours", "dim")
    return [spread(scope, total, context.width)]


def _layers(runs: Sequence[JobRow], context: RenderContext) -> dict[str, Mapping[date, float]]:
    """Returns the daily GPU-hours of each layer of the chart, the largest layer first.

    Layers follow the first grouping field that is not a period of time, or else the GPU type. The
    smallest layers are merged into one.
    """
    by = context.group_by
    by_cluster = context.state.settings.has_several_clusters
    field = next((name for name in (by or "").split(",") if name not in TIME_GROUPINGS), None)
    layers = {
        " ".join(filter(None, each.names if by_cluster else [each.name]))
        or "none": usage.daily_gpu_hours(each.rows)
        for each in group(HISTORY, runs, field or "type")
    }
    names = sorted(filter(layers.get, layers), key=lambda name: -sum(layers[name].values()))
    kept = names if len(names) <= MOST_LAYERS else names[: MOST_LAYERS - 1]
    found: dict[str, Mapping[date, float]] = {name: layers[name] for name in kept}
    if others := names[len(kept) :]:
        days = {day for name in others for day in layers[name]}
        found[f"{len(others)} others"] = {
            day: sum(layers[name].get(day, 0) for name in others) for day in days
        }
    return found


def usage_chart(runs: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Draws a chart of GPU-hours per day.

    If days outnumber columns, a column shows the mean of several.
    """
    window = loaded_window(context.state, context.scope)
    layers = _layers(runs, context) if window and context.height >= 16 else {}
    if not window or not layers:
        return scope_line(runs, context)
    first = date.fromtimestamp(window.start) if window.start else min(map(min, layers.values()))
    count = (date.fromtimestamp(window.end - 1) - first).days + 1
    days = [first + timedelta(days=n) for n in range(count)]
    names = list(layers)
    together = math.ceil(len(days) / context.width)
    spans = [days[at : at + together] for at in range(0, len(days), together)]
    bars = [
        [sum(layer.get(day, 0) for day in span) / len(span) for layer in layers.values()]
        for span in spans
    ]
    if not context.colour:  # nothing would tell the layers apart
        bars = [[sum(bar)] for bar in bars]
        names = []
    top = max(map(sum, bars))
    each = min(WIDEST_DAY, context.width // len(bars))
    gap = " " if each > 1 else ""
    graph = [
        tuple(
            span for block, tone in line for span in ((block * (each - len(gap)), tone), (gap, ""))
        )
        for line in stacked_graph(bars, top, context.height // 4)
    ]
    every = math.ceil(7 / each)
    dates = "".join(f"{span[0]:%b %d}".ljust(every * each) for span in spans[::every])
    if len(dates.rstrip()) > context.width:
        dates = dates[: -every * each]
    key = legend((cell("■", category(at)), name) for at, name in enumerate(names))
    title = cell("GPU-hours a day", "head") + cell(f", up to {format_amount(top)}", "dim")
    is_crowded = width_of(title) + width_of(key) >= context.width
    return [
        *scope_line(runs, context),
        *([title, key] if is_crowded else [spread(title, key, context.width)]),
        *graph,
        fit(cell(dates.rstrip(), "dim"), context.width),
        (),
    ]
