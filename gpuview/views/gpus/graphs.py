"""Graphs of GPUs' recent readings."""

from collections.abc import Sequence
from operator import attrgetter

from gpuview.model.gpu import Gpu
from gpuview.model.power import most_power_w
from gpuview.model.units import format_gpu_memory, format_percent, mean
from gpuview.tables import column_types
from gpuview.text.cells import Cell, cell
from gpuview.text.graphs import Points, Series, graphs, most_across
from gpuview.views.gpus.job_lanes import NamedGpu, job_lanes
from gpuview.views.view import RenderContext

LEAST_POWER_SCALE_W = 300  # where the limit is unknown, so that a GPU at rest does not look full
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
    """Draws graphs of the GPUs' means, and lanes of the GPUs, so that none vanishes in a mean."""
    if not gpus:
        return []
    util, memory, power, temperature = metrics([gpu for _, gpu in gpus], is_held=True, since=since)
    # Only the power tells a GPU that works from one that spins.
    series = [util, *(each for each in (power, memory, temperature) if each.has_values)]
    if context.height < ALL_METRICS_FROM:
        series = series[: most_across(context.width)]
    lines = graphs(series, context.width, max(2, min(context.height // 7, 5)))
    return lines + job_lanes(gpus, util.traces, context, hung_s) if len(gpus) > 1 else lines
