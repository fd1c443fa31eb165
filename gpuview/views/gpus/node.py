"""The view of this node's GPUs, with their processes beneath."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.state import ClusterState
from gpuview.model.units import format_percent
from gpuview.tables.layout import render
from gpuview.text.cells import DASH, Cell, cell, join
from gpuview.text.graphs import Series, graphs_within, least_height
from gpuview.text.page import heading
from gpuview.views.findings import badge
from gpuview.views.gpus.columns import NODE_GPUS, model_name
from gpuview.views.gpus.graphs import points
from gpuview.views.gpus.page import GPU_PAGE, gpu_in_words, processes_on
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    Needs,
    gpu_processes,
    jobs_on_local_gpus,
    reservations,
)
from gpuview.views.processes.columns import PROCESSES, PROCESSES_OF_A_GPU
from gpuview.views.processes.host_line import host_line
from gpuview.views.processes.view import WITHOUT_WAITING
from gpuview.views.view import RenderContext, Scope, View


def node_summary(state: ClusterState, brief: bool = False) -> Cell:
    if not (reading := state.local.reading):
        return ()
    models = Counter(model_name(gpu.name) for gpu in reading.gpus if gpu.name)
    if brief:
        cards = (
            gpu for gpu in state.local.gpus if gpu.reading.name and gpu.reading.slice_index is None
        )
        models = Counter(gpu.type.upper() for gpu in cards)
    if len(models) == 1:  # a lost GPU cannot tell its name
        models = Counter(dict.fromkeys(models, len(reading.gpus)))
    facts = (
        ", ".join(f"{count} × {name}" for name, count in models.items()),
        f"driver {reading.driver or DASH}",
        f"CUDA {reading.cuda or DASH}",
    )
    return join(cell(fact, "dim") for fact in facts)


def _top_processes(gpus: Sequence[HeldGpu], context: RenderContext) -> list[Cell]:
    """Draws the GPUs' processes, and utilisation graphs in any room that is left.

    If not all processes fit, each GPU's largest is kept before any GPU's second largest.
    """
    on_them = processes_on(gpus)
    rows = context.scope.filter.only("user", "job").apply(PROCESSES.columns, on_them)
    if not rows:
        return [(), cell("No process is using these GPUs.", "dim")] if gpus else []
    seen: Counter[str | None] = Counter()
    ranks = []
    for row in rows:
        key = row.gpu.key if row.gpu else None
        ranks.append(seen[key])
        seen[key] += 1
    kept = sorted(sorted(range(len(rows)), key=ranks.__getitem__)[: max(0, context.height - 2)])
    hidden = len(rows) - len(kept)
    title = f"{len(kept)} of {len(rows)} processes; all are on tab 2" if hidden else "Processes"
    table = render(PROCESSES_OF_A_GPU, [rows[at] for at in kept], context.width, context.state.me)
    lines = [heading(title, context.width)[1], *table]
    return [*lines, *_utilisation(gpus, context.width, context.height - len(lines) - 1)]


def _utilisation(gpus: Sequence[HeldGpu], width: int, room: int) -> list[Cell]:
    """Draws a utilisation graph for each card, or nothing if `room` lines are too few."""
    cards = [gpu for gpu in gpus if gpu.reading.util_pct is not None or gpu.reading.fault]
    if room < least_height(len(cards), width):
        return []
    return [(), *graphs_within(list(map(_series, cards)), width, room)]


def _series(gpu: HeldGpu) -> Series:
    trace = points(gpu.reading, "util_pct")
    tone = gpu.trouble or "util"
    note = badge(gpu.findings[0]) if gpu.findings else cell(" ".join(gpu.users), "dim")
    zero_tone = "warn" if gpu.is_held else "dim"
    return Series(f"GPU {gpu.reading.label}", [trace], 100, format_percent, tone, note, zero_tone)


def _needs(state: ClusterState, _scope: Scope) -> Needs:
    return Needs(
        required=[LOCAL_GPUS],
        optional=[gpu_processes(state), jobs_on_local_gpus(state), ALL_NODES],
        unlisted=reservations(state) if state.schedule.local_node(state.hostname) else (),
    )


def _printed_title(_gpus: Sequence[HeldGpu], context: RenderContext) -> list[Cell]:
    return [cell(f"{context.state.hostname}  ", "bold") + node_summary(context.state)]


def _printed_processes(gpus: Sequence[HeldGpu], context: RenderContext) -> list[Cell]:
    by_index = sorted(gpus, key=lambda gpu: (gpu.reading.index, gpu.reading.slice_index or 0))
    rows = context.scope.filter.only("user", "job").apply(PROCESSES.columns, processes_on(by_index))
    table = PROCESSES_OF_A_GPU.without("cpu_pct")  # a report does not wait for its two readings
    return [(), *render(table, rows, context.width, context.state.me)] if rows else []


NODE_VIEW = View(
    name="node",
    table=NODE_GPUS,
    rows=lambda state, _: state.local.gpus,
    needs=_needs,
    config_name="gpus",
    printed=replace(
        WITHOUT_WAITING,
        above=_printed_title,
        below=_printed_processes,
        instead="for other nodes, try 'gpuview gpus --cluster' or 'gpuview free'",
    ),
    page=GPU_PAGE,
    empty="The driver shows no GPU.",
    skipped_without_sources=True,
    summary=lambda _, context: node_summary(context.state, brief=context.width < 100),
    summarised=("name",),
    above=host_line,
    below=_top_processes,
    preview=lambda gpu, _: [gpu_in_words(gpu)],
    copy=lambda gpu: gpu.reading.uuid or gpu.reading.label,
    job=lambda gpu, _: next(iter(gpu.jobs), None),
)
