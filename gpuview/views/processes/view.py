"""The process views: those on the GPUs of this node and the ssh hosts, or all of this node's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuview.analysis.gpus.held_gpu import ProcessRow
from gpuview.analysis.gpus.readings import freshest
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.gpu import ProcessSample
from gpuview.model.process import Process, ProcessQuery
from gpuview.model.source import Request
from gpuview.model.text import plural
from gpuview.model.units import format_gpu_memory, format_percent, format_size
from gpuview.text.cells import Cell, cell, wrap
from gpuview.text.graphs import Points, Series, graphs_within
from gpuview.text.page import facts
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    QUEUES,
    Needs,
    gpu_processes,
    jobs_here,
    jobs_on_local_gpus,
)
from gpuview.views.processes.columns import PROCESSES, gpu_memory, process_of
from gpuview.views.processes.host_line import host_line
from gpuview.views.view import Page, Printed, RenderContext, Scope, View


def _on_ssh_hosts(state: ClusterState) -> list[list[ProcessRow]]:
    """Returns the GPU processes of each ssh host that answers, except this host."""
    sources = (state.remote.get(each, {}) for each in state.snapshots.of(roles.HOST_READINGS))
    return [
        [row for gpu in gpus for row in gpu.processes]
        for node, gpus in freshest(sources, state.now).items()
        if node not in state.local.current_readings
    ]


def _by_gpu(state: ClusterState, _scope: Scope) -> Sequence[ProcessRow]:
    def place(row: ProcessRow) -> tuple[int, int, int]:
        gpu = row.gpu
        return (gpu.index, gpu.slice_index or 0, -(gpu_memory(row) or 0)) if gpu else (0, 0, 0)

    hosts = state.local.gpu_processes, *_on_ssh_hosts(state)
    return [row for rows in hosts for row in sorted(rows, key=place)]


def _busiest_first(state: ClusterState, _scope: Scope) -> Sequence[ProcessRow]:
    def rank(row: ProcessRow) -> tuple[float, int, int]:
        return -round(process_of(row).cpu_pct or 0), -(process_of(row).rss_bytes or 0), row.pid or 0

    return sorted([*state.local.gpu_processes, *state.local.other_processes], key=rank)


def _loads(samples: Sequence[ProcessSample]) -> Points:
    return [(sample.time, sample.load_pct) for sample in samples]


def _sizes(samples: Sequence[ProcessSample]) -> Points:
    return [(sample.time, sample.mem_bytes) for sample in samples]


def _page_lines(row: ProcessRow, context: RenderContext) -> list[Cell]:
    process = row.process or Process(0)
    width = context.width
    series = []
    if row.use and row.gpu:
        on_gpu = row.use.samples
        total = row.gpu.mem_total_bytes
        series += [
            Series("SM", [_loads(on_gpu)], 100, format_percent, "util"),
            Series("GPU memory", [_sizes(on_gpu)], total, format_gpu_memory, "memory"),
        ]
    series += [
        Series("CPU", [_loads(process.samples)], 100, format_percent, "cpu"),
        Series("RSS", [_sizes(process.samples)], None, format_size, "memory"),
    ]
    series = [each for each in series if each.has_values]
    shown = "pid", "command", "gpu", "gpu_mem_bytes", "sm_pct", "cpu_pct", "rss_bytes"
    known = [
        *PROCESSES.facts(row, *shown),
        ("Folder", process.folder),
        ("Parents", " < ".join(f"{name} ({pid})" for pid, name in process.parents)),
    ]
    drawn = graphs_within(series, width, context.height // 2)
    return [*wrap(_command(row, context), width), (), *drawn, (), *facts(known, width)]


def _page_requests(row: ProcessRow, state: ClusterState) -> list[Request]:
    details_of = frozenset([row.pid] if row.pid and process_of(row).start_ticks is not None else [])
    return [roles.PROCESSES.request(ProcessQuery(state.gpu_pids, details_of=details_of))]


def my_pid(row: object, state: ClusterState) -> int | None:
    """Returns the row's pid, if it is the row of a process of mine on this node."""
    process = row.process if isinstance(row, ProcessRow) else None
    is_mine = process and process.user == state.me and process.start_ticks is not None
    return process.pid if process and is_mine else None


def _command(row: ProcessRow, context: RenderContext) -> Cell:
    return PROCESSES.fields["command"].cell(row, context.width)


def _summary(rows: Sequence[ProcessRow], _context: RenderContext) -> Cell:
    return cell(plural(len({row.process_key for row in rows}), "process") if rows else "", "dim")


def _needs_on_gpus(state: ClusterState, _scope: Scope) -> Needs:
    if state.settings.ssh:
        return Needs(
            required=[LOCAL_GPUS, roles.HOST_READINGS.request()],
            optional=[gpu_processes(state), QUEUES, ALL_NODES],
        )
    return Needs(
        required=[LOCAL_GPUS], optional=[gpu_processes(state), jobs_on_local_gpus(state), ALL_NODES]
    )


def _needs_all(state: ClusterState, _scope: Scope) -> Needs:
    everything = roles.PROCESSES.request(ProcessQuery(state.gpu_pids, everything=True))
    return Needs(required=[everything], optional=[LOCAL_GPUS, jobs_here(state), ALL_NODES])


def _without_scheduler(state: ClusterState, _scope: Scope) -> str | None:
    if any(
        "failed" in (each.queue_status, each.nodes_status) for each in state.schedule.schedulers
    ):
        return "without the scheduler, the jobs on these GPUs are unknown"
    return None


# This node's figures are worth printing even if the scheduler hangs.
WITHOUT_WAITING = Printed[Any](remarks=[_without_scheduler], service_timeout_s=2.4)

GPU_PROCESSES_VIEW = View(
    name="on GPUs",
    table=PROCESSES,
    rows=_by_gpu,
    needs=_needs_on_gpus,
    config_name="procs",
    printed=WITHOUT_WAITING,
    page=Page(
        title=lambda row: f"Process {row.pid or '?'}", lines=_page_lines, requests=_page_requests
    ),
    empty="No process is using a GPU. v shows all processes of this host.",
    skipped_without_sources=True,
    summary=_summary,
    above=host_line,
    preview=lambda row, context: [_command(row, context)],
    copy=lambda row: str(row.pid or ""),
    job=lambda row, _: row.job,
    acts_on="process",
)
ALL_PROCESSES_VIEW = replace(
    GPU_PROCESSES_VIEW,
    name="all",
    rows=_busiest_first,
    needs=_needs_all,
    empty="No process can be seen.",
    skipped_without_sources=False,
)
