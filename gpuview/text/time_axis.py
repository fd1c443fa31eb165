"""Draws a time axis with ticks at round times."""

from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache

from gpuview.model.units import DAY, HOUR, MINUTE, WEEK
from gpuview.text.cells import Cell, Segment

TICK = "┬"
LEAST_SPACING = 10
_STEPS_S = (
    15, 30, *(count * MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)), DAY, 2 * DAY, WEEK, 4 * WEEK,
)  # fmt: skip


@lru_cache(maxsize=32)
def time_axis(start: float, end: float, width: int, tone: str = "dim") -> Cell:
    """Draws the axis, with each time just after its tick. Midnight is written as its date."""
    return labelled_axis(_ticks(start, end, width), width, tone)


def labelled_axis(ticks: Iterable[tuple[int, str]], width: int, tone: str = "dim") -> Cell:
    """Draws an axis with each label that fits just after its tick."""
    segments: list[Segment] = []
    drawn = 0
    for at, label in ticks:
        if at >= drawn and at + 1 + len(label) <= width:
            segments += ("─" * (at - drawn) + TICK, "track"), (label, tone)
            drawn = at + 1 + len(label)
    return (*segments, ("─" * (width - drawn), "track"))


def _ticks(start: float, end: float, width: int) -> Iterator[tuple[int, str]]:
    least_s = LEAST_SPACING * (end - start) / width
    step = timedelta(seconds=next((each for each in _STEPS_S if each >= least_s), least_s))
    first = datetime.fromtimestamp(start)
    midnight = datetime.combine(first, time())
    tick = first + (midnight - first) % step
    while tick.timestamp() < end:
        clock = "%H:%M:%S" if tick.second else "%H:%M"
        label = tick.strftime("%b %d" if tick.time() == time() else clock)
        yield int(width * (tick.timestamp() - start) / (end - start)), label
        tick += step
