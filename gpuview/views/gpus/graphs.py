"""Graphs of GPUs' recent readings."""

from collections.abc import Sequence
from operator import attrgetter

from gpuview.analysis.gpus.findings import hardware_findings
from gpuview.model.gpu import Gpu
from gpuview.model.power import most_power_w
from gpuview.model.units import format_gpu_memory, format_percent, mean
from gpuview.tables import column_types
from gpuview.text import heat
from gpuview.text.cells import UNKNOWN, Cell, cell, fit, fit_name, merged, width_of
from gpuview.text.charts import util_tone
from gpuview.text.graphs import NO_READING, Points, Series, graphs, most_across, steps_over
from gpuview.text.time_axis import time_axis
from gpuview.views.findings import badge
from gpuview.views.view import RenderContext

NamedGpu = tuple[str, Gpu]  # with its node's name

LEAST_POWER_SCALE_W = 300  # where the limit is unknown, so that a GPU at rest does not look full
MOST_LANES = 16
ALL_METRICS_FROM = 40  # lines; with fewer, there is one row of graphs


def points(gpu: Gpu, field: str, since: float = 0) -> Points:
    """Returns one figure's recent samples or, where a time is given, all of them since then."""
    samples = gpu.trace.since(since) if since else gpu.trace.samples
    return list(map(attrgetter("time", field), samples))


def metrics(gpus: Sequence[Gpu], is_held: bool, since: float = 0) -> list[Series]:
    """Returns the series of utilisation, memory, power and temperature, as means over the GPUs."""
    memory = mean(gpu.mem_total_bytes for gpu in gpus)
    power = mean(map(most_power_w, gpus)) or LEAST_POWER_SCALE_W
    note = cell(f"mean of {len(gpus)}" if len(gpus) > 1 else "", "dim")
    listed = (
        ("Util", "util_pct", 100, format_percent, "util"),
        ("Memory", "mem_used_bytes", memory, format_gpu_memory, "memory"),
        ("Power", "power_w", power, column_types.WATTS.format, "power"),
        ("Temp", "temp_c", 100, column_types.CELSIUS.format, "temperature"),
    )
    util, *others = [
        Series(title, [points(gpu, field, since) for gpu in gpus], top, format, tone, note)
        for title, field, top, format, tone in listed
    ]
    return [util._replace(zero_tone="warn") if is_held else util, *others]


def job_graphs(
    gpus: Sequence[NamedGpu], since: float, context: RenderContext, hung_s: float = 0
) -> list[Cell]:
    """Draws graphs of the GPUs' means, and a lane for each GPU, so that none vanishes in a mean."""
    if not gpus:
        return []
    util, memory, power, temperature = metrics([gpu for _, gpu in gpus], is_held=True, since=since)
    # Only the power tells a GPU that works from one that spins.
    series = [util, *(each for each in (power, memory, temperature) if each.has_values)]
    if context.height < ALL_METRICS_FROM:
        series = series[: most_across(context.width)]
    lines = graphs(series, context.width, max(2, min(context.height // 7, 5)))
    return lines + _lanes(gpus, util.traces, context, hung_s) if len(gpus) > 1 else lines


def _lanes(
    gpus: Sequence[NamedGpu], traces: Sequence[Points], context: RenderContext, hung_s: float
) -> list[Cell]:
    names = [cell(f"{node} ", "dim") + cell(f"{gpu.label} ") for node, gpu in gpus]
    notes = [_note(gpu, trace) for (_, gpu), trace in zip(gpus, traces, strict=True)]
    name_width = min(max(map(width_of, names)), context.width // 3)
    note_width = max(map(width_of, notes)) + 1
    steps = steps_over(traces, max(1, context.width - name_width - note_width))
    levels = list(map(steps.means, traces))

    def rank(at: int) -> tuple[bool, float]:
        return not any(hardware_findings(gpus[at][1])), mean(levels[at]) or 0

    shown = sorted(sorted(range(len(gpus)), key=rank)[:MOST_LANES])
    below_pct, lines = context.state.settings.idle_below_pct, []
    for at in shown:
        shades = [NO_READING if pct is None else heat.shade(pct, below_pct) for pct in levels[at]]
        shades = heat.hung_from(steps.width - round(hung_s / steps.step_s), shades)
        name = fit_name(names[at], name_width)
        lines.append(name + merged(shades) + fit(notes[at], note_width, right=True))
    lines.append(cell(" " * name_width) + time_axis(steps.start, steps.end, steps.width))
    if hidden := len(gpus) - len(shown):
        lines.append(cell(f"and {hidden} more GPUs, none of them less busy", "dim"))
    return lines


def _note(gpu: Gpu, trace: Points) -> Cell:
    if fault := next((each for each in hardware_findings(gpu) if each.severity == "bad"), None):
        return badge(fault)
    pct = trace[-1][1] if trace else None
    return UNKNOWN if pct is None else cell(format_percent(pct), util_tone(pct))
