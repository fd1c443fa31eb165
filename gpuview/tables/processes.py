"""A row for each process on each GPU, or for every process of this host."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.gpus import ProcessRow
from gpuview.analysis.local import all_processes, gpu_processes
from gpuview.model.process import Process
from gpuview.model.units import known_total
from gpuview.model.world import World
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group, Table
from gpuview.text.cells import UNKNOWN, Cell, cell
from gpuview.text.charts import ramp

C = Column[ProcessRow]
Total = Column[Group[ProcessRow]]

_NOT_LOOKED_UP = Process(0)


def _facts(row: ProcessRow) -> Process:
    return row.process or _NOT_LOOKED_UP


def _gpu_memory(row: ProcessRow) -> int | None:
    return row.use.mem_bytes if row.use else None


def _sm(row: ProcessRow) -> float | None:
    return row.use.sm_pct if row.use else None


def _command(row: ProcessRow, _width: int) -> Cell:
    if row.pid is None:
        return cell("(the driver gave no valid pid)", "dim")
    process = _facts(row)
    if process.unseen:
        return cell(f"({process.unseen})", "dim")
    return cell(process.command) if process.command else UNKNOWN


def _distinct(group: Group[ProcessRow]) -> list[Process]:
    """A process on several GPUs has several rows, and only one CPU figure."""
    return list({(row.pid, row.serial): _facts(row) for row in group.rows}.values())


def _by_gpu(world: World) -> Sequence[ProcessRow]:
    def place(row: ProcessRow) -> tuple[int, int, int]:
        gpu = row.gpu
        return (gpu.index, gpu.slice_index or 0, -(_gpu_memory(row) or 0)) if gpu else (0, 0, 0)

    return sorted(gpu_processes(world), key=place)


def _busiest_first(world: World) -> Sequence[ProcessRow]:
    def rank(row: ProcessRow) -> tuple[float, int, int]:
        return -round(_facts(row).cpu_pct or 0), -(_facts(row).rss_bytes or 0), row.pid or 0

    return sorted(all_processes(world), key=rank)


GPU_PROCESSES = Table(
    "process",
    (
        C(
            "gpu_label",
            "GPU",
            help="The GPU that it is on; 0/1 is a MIG slice",
            value=lambda p: p.gpu and p.gpu.label,
            type=column_types.LABEL,
            priority=ALWAYS,
            aliases=("gpu",),
            exported=False,
        ),
        C(
            "pid",
            "PID",
            help="The process id",
            value=lambda p: p.pid,
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        C(
            "gpu",
            "Card",
            help="The index of the card",
            value=lambda p: p.gpu and p.gpu.index,
            type=column_types.COUNT,
        ),
        C(
            "gpu_uuid",
            "GPU UUID",
            help="The UUID of the card or the slice",
            value=lambda p: p.gpu and p.gpu.uuid,
            type=column_types.TEXT,
        ),
        C(
            "user",
            "User",
            help="Its owner",
            value=lambda p: p.user,
            type=column_types.USER,
            priority=ALWAYS,
            min_width=10,
        ),
        C(
            "job",
            "Job",
            help="The job that it belongs to",
            value=lambda p: p.job_id,
            type=column_types.JOB,
            priority=ALWAYS,
        ),
        C(
            "kind",
            "Type",
            help="C compute, G graphics, M through MPS",
            value=lambda p: p.use and p.use.kind,
            type=column_types.TEXT,
            priority=4,
        ),
        C(
            "gpu_mem_bytes",
            "GPU mem",
            help="Its memory on this GPU",
            value=_gpu_memory,
            type=column_types.SIZE,
            priority=ALWAYS,
            aliases=("mem",),
        ),
        C(
            "sm_pct",
            "SM",
            help="Its share of this GPU's time",
            value=_sm,
            type=column_types.PERCENT,
            priority=1,
            aliases=("util", "sm"),
            tone=lambda p: ramp(_sm(p)),
        ),
        C(
            "cpu_pct",
            "CPU",
            help="Its CPU use; 100% is one core",
            value=lambda p: _facts(p).cpu_pct,
            type=column_types.PERCENT,
            priority=1,
            aliases=("cpu",),
        ),
        C(
            "rss_bytes",
            "RSS",
            help="Its resident host memory",
            value=lambda p: _facts(p).rss_bytes,
            type=column_types.SIZE,
            priority=2,
            aliases=("rss",),
        ),
        C(
            "elapsed_s",
            "Time",
            help="How long it has run",
            value=lambda p: _facts(p).elapsed_s,
            type=column_types.DURATION,
            priority=3,
            aliases=("time",),
        ),
        C(
            "container",
            "Container",
            help="The id of its container",
            value=lambda p: _facts(p).container,
            type=column_types.TEXT,
        ),
        C(
            "command",
            "Command",
            help="Its command line",
            value=lambda p: _facts(p).command,
            type=column_types.TEXT,
            priority=ALWAYS,
            draw=_command,
            min_width=22,
        ),
    ),
    _by_gpu,
    key=lambda row: (row.pid, _facts(row).start_ticks, row.gpu and row.gpu.key, row.serial),
    needs=("nvml",),
    uses=("processes", "slurm", "slurm_nodes", "sge"),
    groupings=("user", "job"),
    totals=(
        Total(
            "gpu_mem_bytes",
            "GPU mem",
            help="Their memory on all GPUs",
            value=lambda g: known_total(map(_gpu_memory, g.rows)),
            type=column_types.SIZE,
            priority=ALWAYS,
        ),
        Total(
            "gpus",
            "GPUs",
            help="The GPUs that they are on",
            value=lambda g: len({p.gpu.key for p in g.rows if p.gpu}),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Total(
            "processes",
            "Processes",
            help="How many they are",
            value=lambda g: len(_distinct(g)),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Total(
            "sm_pct",
            "SM",
            help="Their GPU time; 100% is one GPU",
            value=lambda g: known_total(map(_sm, g.rows)),
            type=column_types.PERCENT,
            priority=1,
        ),
        Total(
            "cpu_pct",
            "CPU",
            help="Their CPU use; 100% is one core",
            value=lambda g: known_total(p.cpu_pct for p in _distinct(g)),
            type=column_types.PERCENT,
            priority=1,
        ),
        Total(
            "rss_bytes",
            "RSS",
            help="Their resident memory; shared pages count in each",
            value=lambda g: known_total(p.rss_bytes for p in _distinct(g)),
            type=column_types.SIZE,
            priority=2,
        ),
    ),
)

ALL_PROCESSES = replace(
    GPU_PROCESSES,
    rows=_busiest_first,
    needs=("processes",),
    uses=("nvml", "slurm", "slurm_nodes", "sge"),
    every_process=True,
)
