"""Bars, sparklines and graphs out of block characters."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from operator import itemgetter

from gpuview.model.units import format_percent, mean
from gpuview.text.cells import DASH, Cell, Segment, cell, fit

_EIGHTHS = " ▁▂▃▄▅▆▇█"


def ramp(pct: float | None) -> str:
    """The band of a level: 0, under 25, under 50, under 75, up to 100."""
    if pct is None:
        return "dim"
    return "ramp0" if pct <= 0 else f"ramp{min(int(pct // 25) + 1, 4)}"


def gauge(pct: float | None, label: str, width: int, label_width: int, tone: str = "") -> Cell:
    """A bar with its figure at the right. Where the level is unknown there is no bar."""
    length = width - max(label_width, len(label)) - 1
    figure = cell(label, tone or ("dim" if pct is None else ""))
    if pct is None or length < 3:
        return fit(figure, width, right=True)
    bar = stacked([(pct, "━", tone or ramp(pct))], 100, length)
    return bar + fit(figure, width - length, right=True)


def percent_gauge(pct: float | None, width: int) -> Cell:
    return gauge(pct, DASH if pct is None else format_percent(pct), width, 4)


def stacked(parts: Sequence[tuple[float, str, str]], whole: float, width: int) -> Cell:
    """Parts of a whole, as (amount, character, tone). What is there at all gets a character."""
    spans: list[Segment] = []
    drawn, so_far = 0, 0.0
    for at, (amount, character, tone) in enumerate(parts, 1):
        so_far += amount
        to_come = sum(part[0] > 0 for part in parts[at:]) + (
            sum(p[0] for p in parts) < 0.99 * whole
        )
        end = max(round(width * so_far / (whole or 1)), drawn + (amount > 0))
        end = max(drawn, min(end, width - to_come))
        spans.append((character * (end - drawn), tone))
        drawn = end
    return (*spans, ("─" * (width - drawn), "track"))


def buckets(
    points: Sequence[tuple[float, float | None]], start: float, end: float, count: int
) -> list[float | None]:
    """The mean of the (time, value) points in each of so many equal steps."""
    steps: list[list[float | None]] = [[] for _ in range(count)]
    for time, value in reversed(points):
        if time <= start or not count:
            break
        steps[min(count, math.ceil(count * (time - start) / (end - start))) - 1].append(value)
    return [mean(step) for step in steps]


def sparkline(levels: Sequence[float | None]) -> Cell:
    """Percentages. It stops short of the full block, so that rows do not run together."""
    runs = groupby(map(_spark, levels), key=itemgetter(1))
    return tuple(("".join(map(itemgetter(0), run)), tone) for tone, run in runs)


@lru_cache(maxsize=1024)
def _spark(level: float | None) -> Segment:
    return " " if level is None else _EIGHTHS[1 + round(6 * min(level, 100) / 100)], ramp(level)


def stacked_graph(bars: Sequence[Sequence[float]], top: float, height: int) -> list[list[Segment]]:
    """For each line, a block of each bar. Where two parts meet in a block, it has both tones."""

    def blocks(parts: Sequence[float]) -> list[Segment]:
        if not any(parts):
            return [("·", "track"), *[(" ", "")] * (height - 1)]
        eighths: list[int] = []  # from the bottom, the part that each belongs to
        for at, upto in enumerate(accumulate(parts)):
            eighths += [at] * (round(8 * height * upto / top) - len(eighths))
        eighths = eighths or [parts.index(max(parts))]
        return [_block(eighths[8 * row : 8 * row + 8]) for row in range(height)]

    return [list(line) for line in zip(*map(blocks, bars), strict=True)][::-1]


def _block(eighths: Sequence[int]) -> Segment:
    if not eighths:
        return " ", ""
    lower, upper = eighths[0], eighths[-1]
    if len(eighths) < 8 or lower == upper:
        return _EIGHTHS[len(eighths)], category(max(eighths, key=eighths.count))
    return _EIGHTHS[eighths.count(lower)], f"{category(lower)} on-{category(upper)}"


def category(at: int) -> str:
    return f"cat{at % 6}"


def graph(values: Sequence[float | None], top: float, height: int) -> list[Cell]:
    """A column for each value. Zero is a thin line; no reading is a dotted one."""

    def block(value: float | None, row: int) -> Segment:
        if value is None:
            return ("·" if row == 0 else " ", "track")
        share = min(value / top, 1) if top else 0
        eighths = max(1, round(8 * height * share)) - 8 * row
        return (_EIGHTHS[min(max(eighths, 0), 8)], ramp(100 * share))

    return [tuple(block(value, row) for value in values) for row in reversed(range(height))]
