"""Draws a job's GPUs as lanes over time. GPUs that behave alike share one, so the odd one shows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuview.analysis.gpus.findings import hardware_findings
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu
from gpuview.model.hostlist import compress, compress_numbers
from gpuview.model.units import format_percent, mean
from gpuview.text import heat
from gpuview.text.cells import UNKNOWN, Cell, cell, fit, fit_name, merged, width_of
from gpuview.text.charts import util_tone
from gpuview.text.graphs import NO_READING, Points, steps_over
from gpuview.text.time_axis import time_axis
from gpuview.views.findings import badge
from gpuview.views.view import RenderContext

NamedGpu = tuple[str, Gpu]  # with its node's name
Levels = Sequence[float | None]  # utilisation in each step of time

MOST_LANES = 16
COMPARED_STEPS = 60
# How far apart the utilisation of two GPUs may be, in points, for them to share a lane.
ALIKE_IN_A_STEP = 25
ALIKE_ON_AVERAGE = 10


class _Member(NamedTuple):
    node: str
    gpu: Gpu
    trace: Points
    levels: Levels
    faults: Sequence[Finding]


def job_lanes(
    gpus: Sequence[NamedGpu], traces: Sequence[Points], context: RenderContext, hung_s: float
) -> list[Cell]:
    """Draws the lanes and their time axis. Of too many, the sick and the least busy are kept."""
    below_pct = context.state.settings.idle_below_pct
    compared = steps_over(traces, COMPARED_STEPS)
    members = (
        _Member(node, gpu, trace, compared.means(trace), list(hardware_findings(gpu)))
        for (node, gpu), trace in zip(gpus, traces, strict=True)
    )
    lanes = _folded(members, below_pct)
    ranks = [(not lane[0].faults, mean(lane[0].levels) or 0) for lane in lanes]
    kept = sorted(range(len(lanes)), key=ranks.__getitem__)[:MOST_LANES]
    shown = [lanes[at] for at in sorted(kept)]
    names = [_name(lane, len(gpus), context.width // 3) for lane in shown]
    notes = list(map(_note, shown))
    name_width = min(max(map(width_of, names)), context.width // 3)
    note_width = max(map(width_of, notes)) + 1
    steps = steps_over(traces, max(1, context.width - name_width - note_width))
    lines = []
    for lane, name, note in zip(shown, names, notes, strict=True):
        levels = map(mean, zip(*(steps.means(each.trace) for each in lane), strict=True))
        shades = [NO_READING if pct is None else heat.shade(pct, below_pct) for pct in levels]
        shades = heat.hung_from(steps.width - round(hung_s / steps.step_s), shades)
        lines.append(
            fit_name(name, name_width) + merged(shades) + fit(note, note_width, right=True)
        )
    lines.append(cell(" " * name_width) + time_axis(steps.start, steps.end, steps.width))
    if hidden := len(gpus) - sum(map(len, shown)):
        lines.append(cell(f"and {hidden} more GPUs, none of them less busy", "dim"))
    return lines


def _folded(members: Iterable[_Member], below_pct: float) -> list[list[_Member]]:
    """Puts each GPU into the first lane that is like it. A GPU with a fault gets its own."""
    lanes: list[list[_Member]] = []
    for member in members:
        alike = (lane for lane in lanes if _are_alike(lane[0], member, below_pct))
        if lane := next(alike, None):
            lane.append(member)
        else:
            lanes.append([member])
    return lanes


def _are_alike(one: _Member, other: _Member, below_pct: float) -> bool:
    """Returns whether two GPUs were unread, unused and about as busy in the same steps."""
    if one.faults or other.faults:
        return False
    gaps = []
    for a, b in zip(one.levels, other.levels, strict=True):
        if a is None or b is None:
            if a != b:
                return False
        elif (a < below_pct) != (b < below_pct) or abs(a - b) > ALIKE_IN_A_STEP:
            return False
        else:
            gaps.append(abs(a - b))
    return (mean(gaps) or 0) <= ALIKE_ON_AVERAGE


def _name(lane: Sequence[_Member], of_all: int, room: int) -> Cell:
    """Names a lane's GPUs, as 'gpu[07-08] 0-7', or counts them where no such name fits."""
    labels: dict[str, list[str]] = {}
    for each in lane:
        labels.setdefault(each.node, []).append(each.gpu.label)
    on_each, *on_others = {
        compress_numbers(listed) if all(map(str.isdecimal, listed)) else ",".join(listed)
        for listed in labels.values()
    }
    name = cell(f"{compress(labels)} ", "dim") + cell(f"{on_each} ")
    if len(lane) == 1 or (not on_others and width_of(name) <= room):
        return name
    return cell(f"{len(lane)} of {of_all} GPUs ")


def _note(lane: Sequence[_Member]) -> Cell:
    """Draws a lane's serious fault, or else the mean of its latest readings."""
    if fault := next((each for each in lane[0].faults if each.severity == "bad"), None):
        return badge(fault)
    pct = mean(each.trace[-1][1] for each in lane if each.trace)
    return UNKNOWN if pct is None else cell(format_percent(pct), util_tone(pct))
