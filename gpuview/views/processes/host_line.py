"""Draws this host's CPU use, memory and load in one line."""

from collections.abc import Sequence

from gpuview.model.units import format_size_pair, percent
from gpuview.text.cells import DASH, Cell, cell, join
from gpuview.text.charts import gauge, percent_gauge
from gpuview.views.view import RenderContext


def host_line(_rows: Sequence[object], context: RenderContext) -> list[Cell]:
    state = context.state
    if not (host := state.local.host):
        return [()]
    used, total = host.mem_used_bytes, host.mem_total_bytes
    memory = format_size_pair(used, total) if used is not None and total else DASH
    bar = max(0, min(24, (context.width - 56) // 2))
    parts = (
        cell(state.hostname, "bold"),
        cell("CPU ", "dim") + percent_gauge(host.cpu_pct, bar + 5, "cpu"),
        cell("RAM ", "dim")
        + gauge(percent(used, total), cell(memory), bar + 1 + len(memory), 0, "memory"),
        cell("load ", "dim") + cell(DASH if host.load is None else f"{host.load:.1f}"),
    )
    return [join(parts, "   ")]
