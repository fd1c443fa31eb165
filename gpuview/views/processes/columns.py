"""The process table: a row for each process on each GPU, or for every process of this host."""

from gpuview.analysis.gpus.held_gpu import ProcessRow
from gpuview.model.finding import worst_trouble
from gpuview.model.process import Process
from gpuview.model.units import known_total
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group, Table
from gpuview.text.cells import UNKNOWN, Cell, cell
from gpuview.text.charts import util_tone
from gpuview.views.findings import badge

_NOT_LOOKED_UP = Process(0)


def process_of(row: ProcessRow) -> Process:
    return row.process or _NOT_LOOKED_UP


def gpu_memory(row: ProcessRow) -> int | None:
    return row.use.mem_bytes if row.use else None


def _sm(row: ProcessRow) -> float | None:
    return row.use.sm_pct if row.use else None


def _command(row: ProcessRow, _width: int) -> Cell:
    if row.pid is None:
        return cell("(the driver gave no valid pid)", "dim")
    process = process_of(row)
    if process.unseen:
        return cell(f"({process.unseen})", "dim")
    return cell(process.command) if process.command else UNKNOWN


def _alert(row: ProcessRow, _width: int) -> Cell:
    return badge(row.findings[0]) if row.findings else ()


def _distinct(group: Group[ProcessRow]) -> list[Process]:
    """Returns the group's processes, each once.

    A process on several GPUs has several rows, but only one CPU figure.
    """
    return list({row.process_key: process_of(row) for row in group.rows}.values())


PROCESSES = Table(
    "process",
    (
        Column[ProcessRow](
            "node",
            "Node",
            help="The host that it runs on",
            value=lambda p: p.node,
            type=column_types.NODE,
            shown_if=lambda settings: settings.ssh,
            aliases=("host",),
        ),
        Column[ProcessRow](
            "gpu_label",
            "GPU",
            help="The GPU that it is on; 0/1 is a MIG slice",
            value=lambda p: p.gpu and p.gpu.label,
            type=column_types.LABEL,
            priority=ALWAYS,
            aliases=("gpu",),
            exported=False,
        ),
        Column[ProcessRow](
            "pid",
            "PID",
            help="The process id",
            value=lambda p: p.pid,
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Column[ProcessRow](
            "gpu",
            "Card",
            help="The index of the card",
            value=lambda p: p.gpu and p.gpu.index,
            type=column_types.COUNT,
        ),
        Column[ProcessRow](
            "gpu_uuid",
            "GPU UUID",
            help="The UUID of the card or the slice",
            value=lambda p: p.gpu and p.gpu.uuid,
            type=column_types.TEXT,
        ),
        Column[ProcessRow](
            "user",
            "User",
            help="Its owner",
            value=lambda p: p.user,
            unread=lambda p, _: p.user is None,
            type=column_types.USER,
            priority=ALWAYS,
            min_width=10,
        ),
        Column[ProcessRow](
            "job",
            "Job",
            help="The job that it belongs to",
            value=lambda p: p.job_id,
            type=column_types.JOB,
            priority=ALWAYS,
        ),
        Column[ProcessRow](
            "kind",
            "Type",
            help="C compute, G graphics, M through MPS",
            value=lambda p: p.use and p.use.kind,
            type=column_types.TEXT,
            priority=4,
        ),
        Column[ProcessRow](
            "gpu_mem_bytes",
            "GPU mem",
            help="Its memory on this GPU",
            value=gpu_memory,
            unread=lambda p, _: bool(p.use) and gpu_memory(p) is None,
            type=column_types.GPU_MEMORY,
            priority=ALWAYS,
            aliases=("mem",),
        ),
        Column[ProcessRow](
            "sm_pct",
            "SM",
            help="Its share of this GPU's time",
            value=_sm,
            unread=lambda p, _: bool(p.use) and _sm(p) is None,
            type=column_types.PERCENT,
            priority=1,
            aliases=("util", "sm"),
            tone=lambda p: util_tone(_sm(p)),
        ),
        Column[ProcessRow](
            "cpu_pct",
            "CPU",
            help="Its CPU use; 100% is one core",
            value=lambda p: process_of(p).cpu_pct,
            type=column_types.PERCENT,
            priority=1,
            aliases=("cpu",),
        ),
        Column[ProcessRow](
            "rss_bytes",
            "RSS",
            help="Its resident host memory",
            value=lambda p: process_of(p).rss_bytes,
            type=column_types.SIZE,
            priority=2,
            aliases=("rss",),
        ),
        Column[ProcessRow](
            "elapsed_s",
            "Time",
            help="How long it has run",
            value=lambda p: process_of(p).elapsed_s,
            type=column_types.DURATION,
            priority=3,
            aliases=("time",),
        ),
        Column[ProcessRow](
            "alert",
            "Its GPU",
            help="What is wrong with its GPU",
            value=lambda p: None,
            type=column_types.TEXT,
            priority=2,
            draw=_alert,
            exported=False,
            live=True,
        ),
        Column[ProcessRow](
            "container",
            "Container",
            help="The id of its container",
            value=lambda p: process_of(p).container,
            type=column_types.TEXT,
        ),
        Column[ProcessRow](
            "command",
            "Command",
            help="Its command line",
            value=lambda p: process_of(p).command,
            unread=lambda p, _: process_of(p).command is None,
            type=column_types.TEXT,
            priority=ALWAYS,
            draw=_command,
            min_width=22,
        ),
    ),
    key=lambda row: (row.process_key, process_of(row).start_ticks, row.gpu and row.gpu.key),
    trouble=lambda row: worst_trouble(row.findings),
    groupings=("user", "job", "node"),
    totals=(
        Column[Group[ProcessRow]](
            "gpu_mem_bytes",
            "GPU mem",
            help="Their memory on all GPUs",
            value=lambda g: known_total(map(gpu_memory, g.rows)),
            type=column_types.GPU_MEMORY,
            priority=ALWAYS,
        ),
        Column[Group[ProcessRow]](
            "gpus",
            "GPUs",
            help="The GPUs that they are on",
            value=lambda g: len({(p.node, p.gpu.key) for p in g.rows if p.gpu}),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Column[Group[ProcessRow]](
            "processes",
            "Processes",
            help="The number of processes in the group",
            value=lambda g: len(_distinct(g)),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Column[Group[ProcessRow]](
            "sm_pct",
            "SM",
            help="Their GPU time; 100% is one GPU",
            value=lambda g: known_total(map(_sm, g.rows)),
            type=column_types.PERCENT,
            priority=1,
        ),
        Column[Group[ProcessRow]](
            "cpu_pct",
            "CPU",
            help="Their CPU use; 100% is one core",
            value=lambda g: known_total(p.cpu_pct for p in _distinct(g)),
            type=column_types.PERCENT,
            priority=1,
        ),
        Column[Group[ProcessRow]](
            "rss_bytes",
            "RSS",
            help="Their resident memory; shared pages count in each",
            value=lambda g: known_total(p.rss_bytes for p in _distinct(g)),
            type=column_types.SIZE,
            priority=2,
        ),
    ),
    csv_last=("node",),
)

PROCESSES_OF_A_GPU = PROCESSES.without("alert")  # the GPU's own row shows the alert
