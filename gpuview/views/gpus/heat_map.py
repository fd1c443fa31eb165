"""Draws one GPU's row of the timeline as a heat map, and the time axis above it."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

from gpuview.analysis.gpus.lanes import Lane, Stretch
from gpuview.model.gpu import NOBODY, Holder
from gpuview.model.units import DAY, mean
from gpuview.text import heat
from gpuview.text.cells import Cell, Segment, cell, fit, merged, plain
from gpuview.text.graphs import NO_READING
from gpuview.text.time_axis import time_axis

_UNHELD: dict[str | None, Segment] = {
    "free": ("·", "good"), "reserved": ("r", "dim"), "down": ("x", "bad"), None: NO_READING,
}  # fmt: skip
_UNUSED_BY_UNKNOWN_HOLDER: Segment = ("0", "dim")

LEGEND = (
    (cell(*heat.UNUSED), "unused"),
    (cell(*heat.HUNG), "hung"),
    (heat.BANDS, "busier"),
    (cell(*heat.UNMEASURED), "held"),
    *((cell(*symbol), state or "unknown") for state, symbol in _UNHELD.items()),
)
FULL_LEGEND = (
    (cell(*heat.UNUSED), "held, but not used"),
    (cell(*heat.HUNG), "spinning in a hang that still lasts"),
    (heat.BANDS, "under 25%, under 50%, under 75%, up to 100% busy"),
    (cell(*heat.UNMEASURED), "held, with no reading"),
    (cell(*_UNUSED_BY_UNKNOWN_HOLDER), "not used, and its holder is not certain"),
    (cell("bob? ?"), "its holder is inferred; is unknown"),
    *LEGEND[4:],
    (cell(heat.CURSOR), "the time that the line beneath tells of"),
)


def holder_state(holder: Holder | None) -> str | None:
    if holder is None:
        return None
    if holder.offline or holder.reserved:
        return "down" if holder.offline else "reserved"
    return "free" if holder == NOBODY else "used"


def draw_lane(lane: Lane, width: int) -> Cell:
    steps = list(map(_latest_holder, _by_step(lane, width)))
    shades = [_shade(holder, util_pct, lane.unused_below_pct) for holder, util_pct in steps]
    if lane.hung_s:
        shades = heat.hung_from(_step_of(lane, lane.past.end - lane.hung_s, width), shades)
    labels = {}
    start = 0
    for (_, name), run in groupby(steps, lambda step: (step[0], _name(*step))):
        length = len(list(run))
        room = length if start + length == width else length - 1  # names must not run together
        labels[start] = plain(fit(cell(name), room)).rstrip() if room > 1 else name[:1]
        start += length
    cursor = None if lane.cursor is None else _step_of(lane, lane.cursor, width)
    return heat.heat_row(shades, labels, cursor)


def draw_axis(lane: Lane, width: int) -> Cell:
    """Draws the time axis, with the cursor's time written over any label in its way."""
    past = lane.past
    if lane.cursor is None:
        return time_axis(past.start, past.end, width, "head")
    clock = "%H:%M" if past.end - past.start <= DAY else "%a %H:%M"
    label = f"{datetime.fromtimestamp(lane.cursor):{clock}}"
    at = _step_of(lane, lane.cursor, width)
    label, start = (f"▼{label}", at) if at + len(label) < width else (f"{label}▼", at - len(label))
    axis: list[Segment] = []
    for text, tone in time_axis(past.start, past.end, width):
        is_in_the_way = start - len(text) <= len(axis) <= start + len(label) and tone != "track"
        axis += [("─", "track")] * len(text) if is_in_the_way else [(char, tone) for char in text]
    return merged([*axis[: max(0, start)], (label, "active"), *axis[start + len(label) :]])


def _step_of(lane: Lane, time: float, width: int) -> int:
    share = (time - lane.past.start) / (lane.past.end - lane.past.start)
    return max(0, min(math.ceil(width * share), width) - 1)


def _by_step(lane: Lane, width: int) -> list[list[Stretch]]:
    """Returns the stretches that overlap each of the `width` steps of time, in order.

    Where two stretches meet in a step, the step is drawn for the later one.
    """
    steps: list[list[Stretch]] = [[] for _ in range(width)]
    for stretch in lane.stretches():
        first, last = _step_of(lane, stretch.start, width), _step_of(lane, stretch.end, width)
        for step in steps[first : last + 1]:
            step.append(stretch)
    return steps


def _latest_holder(stretches: Sequence[Stretch]) -> tuple[Holder | None, float | None]:
    """Returns the last holder in these stretches, and the mean utilisation of its own samples."""
    holder = stretches[-1].holder if stretches else None
    return holder, mean(each.util_pct for each in stretches if each.holder == holder)


def _shade(holder: Holder | None, util_pct: float | None, unused_below_pct: float) -> Segment:
    state = holder_state(holder)
    shade = heat.shade(util_pct, unused_below_pct)
    if holder and state == "used":
        return _UNUSED_BY_UNKNOWN_HOLDER if holder.inferred and shade == heat.UNUSED else shade
    if util_pct and state != "down":
        return heat.band(util_pct)
    return _UNUSED_BY_UNKNOWN_HOLDER if state is None and util_pct == 0 else _UNHELD[state]


def _name(holder: Holder | None, util_pct: float | None) -> str:
    state = holder_state(holder)
    if holder and state == "used":
        return f"{holder.user or holder.job}{'?' if holder.inferred else ''}"
    return "?" if util_pct and state != "down" else ""
