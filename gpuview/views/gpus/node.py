"""This node's GPUs, with their processes beneath."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpuview.analysis.gpus import HeldGpu
from gpuview.analysis.state import ClusterState
from gpuview.model.units import known_total, mean
from gpuview.tables import column_types
from gpuview.tables.layout import render
from gpuview.text.cells import DASH, Cell, cell, join
from gpuview.text.page import Series, graphs, heading
from gpuview.views.gpus.columns import NODE_GPUS, model_name
from gpuview.views.gpus.page import GPU_PAGE, gpu_in_words, processes_on
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    Needs,
    gpu_processes,
    jobs_on_local_gpus,
    reservations,
)
from gpuview.views.processes.columns import PROCESSES
from gpuview.views.processes.host_line import host_line
from gpuview.views.processes.view import WITHOUT_WAITING
from gpuview.views.view import RenderContext, Scope, View

Combine = Callable[[Iterable[float | None]], float | None]

TALL_GRAPH = 8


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
    """Where not all fit, each GPU's largest process comes before any GPU's second."""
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
    table = render(PROCESSES, [rows[at] for at in kept], context.width, context.state.me)
    lines = [heading(title, context.width)[1], *table]
    spare = context.height - len(lines) - 2
    return [*lines, (), *_overall(gpus, context.width, spare)] if spare >= 4 else lines


def _overall(gpus: Sequence[HeldGpu], width: int, height: int) -> list[Cell]:
    """In lines that would otherwise stay empty."""
    cards = [
        gpu.reading for gpu in gpus if gpu.reading.slice_index is None and not gpu.reading.fault
    ]
    moments = list(zip(*(reversed(card.trace.samples) for card in cards), strict=False))[::-1]

    def series(
        title: str, field: str, combine: Combine, top: float | None, kind: column_types.ColumnType
    ) -> Series:
        points = [(each[0].time, combine(getattr(s, field) for s in each)) for each in moments]
        return Series(title, points, top, kind.format)

    memory = known_total(card.mem_total_bytes for card in cards)
    power = known_total(card.power_limit_w for card in cards)
    shown = [
        series("Mean utilisation", "util_pct", mean, 100, column_types.PERCENT),
        series("All GPU memory", "mem_used_bytes", known_total, memory, column_types.SIZE),
    ]
    if height < 2 * TALL_GRAPH:
        return graphs(shown, width, height)
    shown += [
        series("All GPU power", "power_w", known_total, power, column_types.WATTS),
        series("Mean temperature", "temp_c", mean, 100, column_types.CELSIUS),
    ]
    return graphs(shown, width, (height - 1) // 2)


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
    table = PROCESSES.without(
        "cpu_pct"
    )  # that takes two readings, which a report does not wait for
    return [(), *render(table, rows, context.width, context.state.me)] if rows else []


NODE_VIEW = View(
    name="node",
    table=NODE_GPUS,
    rows=lambda state, _: state.local.gpus,
    needs=_needs,
    config_name="gpus",
    printed=replace(WITHOUT_WAITING, above=_printed_title, below=_printed_processes),
    page=GPU_PAGE,
    empty="The driver shows no GPU.",
    skipped_without_sources=True,
    summary=lambda _, context: node_summary(context.state, brief=context.width < 100),
    above=host_line,
    below=_top_processes,
    preview=lambda gpu, _: [gpu_in_words(gpu)],
    copy=lambda gpu: gpu.reading.uuid or gpu.reading.label,
    job=lambda gpu, _: next(iter(gpu.jobs), None),
)
