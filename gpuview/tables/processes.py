"""A row for each process on each GPU, or for every process of this host."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.gpus import ProcessRow
from gpuview.analysis.local import all_processes, gpu_processes
from gpuview.model.process import Process
from gpuview.model.units import known_total
from gpuview.model.world import World
from gpuview.tables import kinds
from gpuview.tables.cells import UNKNOWN, Cell, cell
from gpuview.tables.charts import ramp
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group, Table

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


# fmt: off
GPU_PROCESSES = Table(
    "process",
    (
        C("gpu_label", "GPU", "The GPU that it is on; 0/1 is a MIG slice", lambda p: p.gpu and p.gpu.label, kinds.LABEL, ALWAYS, ("gpu",), exported=False),
        C("pid", "PID", "The process id", lambda p: p.pid, kinds.COUNT, ALWAYS),
        C("gpu", "Card", "The index of the card", lambda p: p.gpu and p.gpu.index, kinds.COUNT),
        C("gpu_uuid", "GPU UUID", "The UUID of the card or the slice", lambda p: p.gpu and p.gpu.uuid, kinds.TEXT),
        C("user", "User", "Its owner", lambda p: p.user, kinds.USER, ALWAYS, least=10),
        C("job", "Job", "The job that it belongs to", lambda p: p.job_id, kinds.JOB, ALWAYS),
        C("kind", "Type", "C compute, G graphics, M through MPS", lambda p: p.use and p.use.kind, kinds.TEXT, 4),
        C("gpu_mem_bytes", "GPU mem", "Its memory on this GPU", _gpu_memory, kinds.SIZE, ALWAYS, ("mem",)),
        C("sm_pct", "SM", "Its share of this GPU's time", _sm, kinds.PERCENT, 1, ("util", "sm"), tone=lambda p: ramp(_sm(p))),
        C("cpu_pct", "CPU", "Its CPU use; 100% is one core", lambda p: _facts(p).cpu_pct, kinds.PERCENT, 1, ("cpu",)),
        C("rss_bytes", "RSS", "Its resident host memory", lambda p: _facts(p).rss_bytes, kinds.SIZE, 2, ("rss",)),
        C("elapsed_s", "Time", "How long it has run", lambda p: _facts(p).elapsed_s, kinds.DURATION, 3, ("time",)),
        C("container", "Container", "The id of its container", lambda p: _facts(p).container, kinds.TEXT),
        C("command", "Command", "Its command line", lambda p: _facts(p).command, kinds.TEXT, ALWAYS, draw=_command, least=22),
    ),
    _by_gpu,
    key=lambda row: (row.pid, _facts(row).start_ticks, row.gpu and row.gpu.key, row.serial),
    needs=("nvml",),
    uses=("processes", "slurm", "slurm_nodes", "sge"),
    groupings=("user", "job"),
    totals=(
        Total("gpu_mem_bytes", "GPU mem", "Their memory on all GPUs", lambda g: known_total(map(_gpu_memory, g.rows)), kinds.SIZE, ALWAYS),
        Total("gpus", "GPUs", "The GPUs that they are on", lambda g: len({p.gpu.key for p in g.rows if p.gpu}), kinds.COUNT, ALWAYS),
        Total("processes", "Processes", "How many they are", lambda g: len(_distinct(g)), kinds.COUNT, ALWAYS),
        Total("sm_pct", "SM", "Their GPU time; 100% is one GPU", lambda g: known_total(map(_sm, g.rows)), kinds.PERCENT, 1),
        Total("cpu_pct", "CPU", "Their CPU use; 100% is one core", lambda g: known_total(p.cpu_pct for p in _distinct(g)), kinds.PERCENT, 1),
        Total("rss_bytes", "RSS", "Their resident memory; shared pages count in each", lambda g: known_total(p.rss_bytes for p in _distinct(g)), kinds.SIZE, 2),
    ),
)
# fmt: on

ALL_PROCESSES = replace(
    GPU_PROCESSES,
    rows=_busiest_first,
    needs=("processes",),
    uses=("nvml", "slurm", "slurm_nodes", "sge"),
    every_process=True,
)
