"""Draws lines over each other in one plot, with braille dots."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuview.model.units import format_figure
from gpuview.text.cells import Cell, Segment, cell, merged
from gpuview.text.time_axis import labelled_axis, time_axis

SCALE_WIDTH = 7
LOGARITHMIC_FROM = 30  # the ratio of the highest value to the lowest
LEAST_SPAN = 0.1  # of the highest value, so that a steady figure with some noise looks steady
TICK_SPACING = 12
RESTART = "┊"
BLANK = 0x2800
_DOTS = (0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80)  # by row and column


class Line(NamedTuple):
    xs: Sequence[float]
    ys: Sequence[float | None]
    tone: str
    breaks: Sequence[int] = ()  # the indices at which it begins anew
    sets_scale: bool = True  # otherwise it may leave the plot


def _scale_values(lines: Sequence[Line]) -> list[float]:
    setting = [line for line in lines if line.sets_scale] or lines
    return [y for line in setting for y in line.ys if y is not None]


def suits_logarithm(lines: Sequence[Line]) -> bool:
    values = _scale_values(lines)
    return bool(values) and min(values) > 0 and max(values) >= LOGARITHMIC_FROM * min(values)


def plot(
    lines: Sequence[Line], width: int, height: int, is_logarithmic: bool, is_over_time: bool
) -> list[Cell]:
    """Returns `height` lines of the plot with its scale, and its axis. Later lines lie on top."""
    values = [y for y in _scale_values(lines) if y > 0 or not is_logarithmic] or [1]
    scaled: Callable[[float], float] = math.log10 if is_logarithmic else float
    low, high = scaled(min(values)), scaled(max(values))
    margin = max(0, LEAST_SPAN * (abs(high) or 1) - (high - low)) / 2
    low -= margin
    high += margin
    first = min(min(line.xs) for line in lines)
    last = max(first + 1e-6, *(max(line.xs) for line in lines))
    columns = max(2, width - SCALE_WIDTH - 1)

    def dot(x: float, y: float | None) -> tuple[int, int] | None:
        if y is None or (is_logarithmic and y <= 0):
            return None
        down = max(-1.0, min(2.0, (high - scaled(y)) / (high - low)))
        return round((x - first) / (last - first) * (2 * columns - 1)), round(
            down * (4 * height - 1)
        )

    grid: dict[tuple[int, int], tuple[int, str]] = {}
    marked = set()
    for line in lines:
        dots = list(map(dot, line.xs, line.ys))
        marked |= {
            round((line.xs[at] - first) / (last - first) * (columns - 1)) for at in line.breaks
        }
        for x, y in _joined(dots, line.breaks):
            bits, tone = grid.get((x // 2, y // 4), (0, line.tone))
            grid[x // 2, y // 4] = bits * (tone == line.tone) | _DOTS[y % 4][x % 2], line.tone

    def segment(column: int, row: int) -> Segment:
        if bits_and_tone := grid.get((column, row)):
            return chr(BLANK + bits_and_tone[0]), bits_and_tone[1]
        return (RESTART, "dim") if column in marked else (" ", "")

    def scale(row: int) -> Cell:
        is_labelled = row in (0, height - 1) or (row % 4 == 0 and row < height - 2)
        value = high - (high - low) * row / max(1, height - 1)
        label = format_figure(10**value if is_logarithmic else value) if is_labelled else ""
        return (label.rjust(SCALE_WIDTH), "dim"), ("┤" if label else "│", "track")

    rows = [scale(row) + merged(segment(x, row) for x in range(columns)) for row in range(height)]
    is_a_span = is_over_time and last - first >= 1
    axis = time_axis(first, last, columns) if is_a_span else _number_axis(first, last, columns)
    return [*rows, cell(" " * SCALE_WIDTH + "└", "track") + axis]


def _joined(
    dots: Sequence[tuple[int, int] | None], breaks: Sequence[int]
) -> Iterator[tuple[int, int]]:
    yield from filter(None, dots)
    for at, (start, end) in enumerate(pairwise(dots), 1):
        if start and end and at not in breaks:
            across, down = end[0] - start[0], end[1] - start[1]
            count = max(abs(across), abs(down))
            for step in range(1, count):
                yield start[0] + round(across * step / count), start[1] + round(down * step / count)


def _number_axis(first: float, last: float, width: int) -> Cell:
    least = max(TICK_SPACING * (last - first) / width, abs(last) * 1e-9)
    magnitude = 10 ** math.floor(math.log10(least))
    step = next(each * magnitude for each in (1, 2, 5, 10) if each * magnitude >= least)
    ticks = (step * at for at in range(math.ceil(first / step), math.floor(last / step) + 1))
    labels = ((int((width - 1) * (x - first) / (last - first)), f"{x:,.10g}") for x in ticks)
    return labelled_axis(labels, width)
