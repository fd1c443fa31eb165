"""The processes on this node's GPUs, or all of them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from gpuview.analysis.gpus import ProcessRow
from gpuview.model.process import Process, ProcessQuery
from gpuview.model.text import plural
from gpuview.model.units import format_percent
from gpuview.model.world import World
from gpuview.tables import column_types
from gpuview.tables.processes import ALL_PROCESSES, GPU_PROCESSES
from gpuview.tables.table import gpu_pids
from gpuview.text.cells import Cell, cell, wrap
from gpuview.ui.text import Series, column_facts, facts, graphs
from gpuview.ui.views.node import host_line
from gpuview.ui.views.view import Scene, View


def _details(row: ProcessRow, scene: Scene) -> list[Cell]:
    process, width = row.process or Process(0), scene.width
    series = []
    if row.use and row.gpu:
        on_gpu = row.use.samples
        series += [
            Series("SM", [(s.time, s.load_pct) for s in on_gpu], 100, format_percent),
            Series(
                "GPU memory",
                [(s.time, s.mem_bytes) for s in on_gpu],
                row.gpu.mem_total_bytes,
                column_types.SIZE.format,
            ),
        ]
    cpu = [(sample.time, sample.load_pct) for sample in process.samples]
    series += [
        Series("CPU", cpu, max([100, *(load or 0 for _, load in cpu)]), format_percent),
        Series(
            "RSS", [(s.time, s.mem_bytes) for s in process.samples], None, column_types.SIZE.format
        ),
    ]
    shown = "command", "gpu", "gpu_mem_bytes", "sm_pct", "cpu_pct", "rss_bytes"
    known = [
        *column_facts(GPU_PROCESSES, row, *shown),
        ("Folder", process.folder),
        ("Parents", " ← ".join(f"{name} ({pid})" for pid, name in process.parents)),
    ]
    drawn = graphs(series, width, max(3, scene.height // 7))
    return [*wrap(_command(row, scene), width), (), *drawn, (), *facts(known, width)]


def _details_need(row: ProcessRow, world: World) -> dict[str, Hashable]:
    return {"processes": ProcessQuery(gpu_pids(world), details_of=row.pid)}


def _command(row: ProcessRow, scene: Scene) -> Cell:
    return GPU_PROCESSES.fields["command"].cell(row, scene.width)


def _summary(rows: Sequence[ProcessRow], _scene: Scene) -> Cell:
    return cell(
        plural(len({(row.pid, row.serial) for row in rows}), "process") if rows else "", "dim"
    )


ON_GPUS = View(
    "on GPUs",
    GPU_PROCESSES,
    empty="No process is using a GPU. v shows all processes of this host.",
    label=lambda row: f"Process {row.pid or '?'}",
    details=_details,
    details_need=_details_need,
    summary=_summary,
    above=host_line,
    preview=lambda row, scene: [_command(row, scene)],
    copy=lambda row: str(row.pid or ""),
    job=lambda row, _: row.job,
    acts_on="process",
)
EVERYTHING = replace(ON_GPUS, name="all", table=ALL_PROCESSES, empty="No process can be seen.")
