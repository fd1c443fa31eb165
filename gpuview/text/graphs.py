"""Graphs over time, with a scale and a time axis."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from gpuview.model.sampling import covered_from
from gpuview.model.units import mean
from gpuview.text.cells import DASH, Cell, Segment, cell, fit, join, merged, spread
from gpuview.text.charts import EIGHTHS
from gpuview.text.time_axis import time_axis

Points = Sequence[tuple[float, float | None]]  # times and values, the oldest first

SHORTEST_SPAN_S = 60
STEP_GROWTH = 1.1
NARROWEST = 34
SCALE_WIDTH = 5
GAP = 2
LOWEST = 2
TALLEST = 9
FRAME_HEIGHT = 2  # the title and the axis
NO_READING: Segment = ("╌", "track")


class Series(NamedTuple):
    title: str
    traces: Sequence[Points]  # if there are several, their mean is drawn
    top: float | None  # the top of the scale, unless a value is higher
    format: Callable[[float], str]
    tone: str
    note: Cell = ()
    zero_tone: str = "dim"

    @property
    def has_values(self) -> bool:
        return any(value is not None for points in self.traces for _, value in points)


class Steps(NamedTuple):
    """Equal steps of time, one for each column."""

    end: float
    step_s: float
    width: int

    @property
    def start(self) -> float:
        return self.end - self.step_s * self.width

    def means(self, points: Points) -> list[float | None]:
        """Returns the mean of the points in each step.

        A step without a sample takes the next sample's value, if that sample covers the step.
        """
        if not points:
            return [None] * self.width
        times, values = zip(*points, strict=True)
        ends = [self.start + at * self.step_s for at in range(self.width + 1)]
        cuts = pairwise(bisect_right(times, end) for end in ends)
        found = []
        for end, (first, last) in zip(ends[1:], cuts, strict=True):
            if first < last:
                found.append(mean(values[first:last]))
            else:
                is_covered = 0 < last < len(times) and covered_from(times, last) < end
                found.append(values[last] if is_covered else None)
        return found


def steps_over(traces: Sequence[Points], width: int) -> Steps:
    """Returns `width` steps that span the traces.

    Steps have fixed sizes and boundaries, so that the past does not flicker as samples arrive.
    """
    first = min((points[0][0] for points in traces if points), default=0)
    last = max((points[-1][0] for points in traces if points), default=0)
    least_s = max(last - first, SHORTEST_SPAN_S) / width
    step_s = STEP_GROWTH ** math.ceil(math.log(least_s, STEP_GROWTH))
    return Steps(math.ceil(last / step_s) * step_s, step_s, width)


def most_across(width: int) -> int:
    return max(1, (width + GAP) // (NARROWEST + GAP))


def _rows(count: int, width: int) -> int:
    return max(1, math.ceil(count / most_across(width)))


def least_height(count: int, width: int) -> int:
    return _rows(count, width) * (LOWEST + FRAME_HEIGHT)


def graphs_within(series: Sequence[Series], width: int, room: int) -> list[Cell]:
    """Draws the graphs as tall as fits in `room` lines. At their lowest they may exceed it."""
    rows = _rows(len(series), width)
    return graphs(series, width, max(LOWEST, min(room // rows - FRAME_HEIGHT, TALLEST)))


def graphs(series: Sequence[Series], width: int, height: int) -> list[Cell]:
    """Draws the series as a grid of graphs over the same span of time.

    `height` is that of each graph, without its title and axis.
    """
    across = max(1, math.ceil(len(series) / _rows(len(series), width)))
    graph_width = max(SCALE_WIDTH + 2, (width + GAP) // across - GAP)
    traces = [points for one in series for points in one.traces]
    steps = steps_over(traces, graph_width - SCALE_WIDTH - 1)
    drawn = [_graph(one, steps, height) for one in series]
    return [
        join((fit(lines[y], graph_width) for lines in drawn[at : at + across]), " " * GAP)
        for at in range(0, len(drawn), across)
        for y in range(height + FRAME_HEIGHT)
    ]


def _graph(series: Series, steps: Steps, height: int) -> list[Cell]:
    means = [steps.means(points) for points in series.traces]
    values = means[0] if len(means) == 1 else list(map(mean, zip(*means, strict=True)))
    top = max([series.top or 0, *filter(None, values)])
    latest = mean(points[-1][1] for points in series.traces if points)
    figure = DASH if latest is None else series.format(latest)
    title = cell(f"{series.title} ", "head") + cell(
        figure, series.tone if latest else series.zero_tone
    )
    levels = tuple(_level(value, top, height) for value in values)
    scale = [
        scale_mark(series.format(top) if top else "", "┤"),
        *[scale_mark("", "│")] * (height - 1),
    ]
    if top and height >= 5 and height % 2:
        scale[height // 2] = scale_mark(series.format(top / 2), "┤")
    plot = _plot(levels, height, series.tone, series.zero_tone)
    axis = time_axis(steps.start, steps.end, steps.width) if any(series.traces) else ()
    return [
        spread(title, series.note, SCALE_WIDTH + 1 + steps.width),
        *(label + line for label, line in zip(scale, plot, strict=True)),
        scale_mark("0", "└") + axis,
    ]


def _level(value: float | None, top: float, height: int) -> int | None:
    if not value:
        return None if value is None else 0
    return max(1, round(8 * height * value / top))


def scale_mark(label: str, line: str) -> Cell:
    """Draws one line of a vertical axis: its label, and then its piece of the axis."""
    return (label.replace(".0", "").rjust(SCALE_WIDTH), "dim"), (line, "track")


@lru_cache(maxsize=32)
def _plot(levels: tuple[int | None, ...], height: int, tone: str, zero_tone: str) -> list[Cell]:
    """Draws the plot area from levels that are in eighths of a line.

    Zero is drawn as a thin line, and a missing reading as a dashed one.
    """

    area = f"{tone}-area"

    def line(row: int) -> str:
        return "".join([EIGHTHS[max(0, min((level or 0) - 8 * row, 8))] for level in levels])

    low = {None: NO_READING, 0: (EIGHTHS[1], zero_tone)}
    bottom = (low.get(level, (block, area)) for level, block in zip(levels, line(0), strict=True))
    return [*(cell(line(row), area) for row in range(height - 1, 0, -1)), merged(bottom)]
