"""Draws the lines above a history: whose runs it covers and when, and a chart of GPU-hours."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta

from gpuview.analysis.history import usage
from gpuview.model import roles
from gpuview.model.job import JobRow
from gpuview.model.units import format_amount, format_time, known_total
from gpuview.tables.selection import group
from gpuview.tables.table import TIME_GROUPINGS
from gpuview.text import plain_ascii
from gpuview.text.cells import Cell, cell, join, legend, spread, width_of, wrap
from gpuview.text.charts import PATTERNS, category, stacked_graph
from gpuview.text.graphs import SCALE_WIDTH, scale_mark
from gpuview.text.time_axis import labelled_axis
from gpuview.views.history.columns import HISTORY
from gpuview.views.queries import loaded_window
from gpuview.views.view import RenderContext

WIDEST_DAY = 24
DATE_WIDTH = len("┬Mar 13 ")
MOST_LAYERS = len(PATTERNS)
ROUND_STEPS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9, 10
SMALLEST_STEP = 0.1  # GPU-hours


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
    width = max(1, context.width - SCALE_WIDTH - 1)
    together = math.ceil(len(days) / width)
    spans = [days[at : at + together] for at in range(0, len(days), together)]
    bars = [
        [sum(layer.get(day, 0) for day in span) / len(span) for layer in layers.values()]
        for span in spans
    ]
    each = min(WIDEST_DAY, width // len(bars))
    every = math.ceil(DATE_WIDTH / each)
    dates = ((at * each, f"{spans[at][0]:%b %d}") for at in range(0, len(spans), every))
    has_patterns = not context.colour or plain_ascii.is_wanted(context.state.settings.charset)
    key = legend(
        (cell(2 * PATTERNS[at] if has_patterns else "■", category(at)), name)
        for at, name in enumerate(layers)
    )
    title = cell("GPU-hours a day", "head")
    is_crowded = width_of(title) + width_of(key) + 2 > context.width
    return [
        *scope_line(runs, context),
        *(
            [title, *wrap(key, context.width)]
            if is_crowded
            else [spread(title, key, context.width)]
        ),
        *_scaled_bars(bars, each, context.height // 4, has_patterns),
        scale_mark("0", "└") + labelled_axis(dates, width),
        (),
    ]


def _scaled_bars(
    bars: Sequence[Sequence[float]], bar_width: int, height: int, has_patterns: bool
) -> Iterator[Cell]:
    """Yields the lines of the bars, with the hours at the top of every other line beside it."""
    step = _round_up(max(map(sum, bars)) / height)
    gap = " " if bar_width > 1 else ""
    for at, line in enumerate(stacked_graph(bars, step * height, height, has_patterns)):
        scale = scale_mark("", "│") if at % 2 else scale_mark(_brief(step * (height - at)), "┤")
        blocks = (((block * (bar_width - len(gap)), tone), (gap, "")) for block, tone in line)
        yield sum(blocks, scale)


def _round_up(hours: float) -> float:
    """Returns the least round number that is no smaller, such as 1,200 for 1,125."""
    unit: float = 10 ** math.floor(math.log10(max(hours, SMALLEST_STEP)))
    return next(each * unit for each in ROUND_STEPS if each * unit >= hours)


def _brief(hours: float) -> str:
    return f"{hours / 1000:g}k" if hours >= 10_000 else f"{hours:,g}"
