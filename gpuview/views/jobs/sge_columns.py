"""The columns of Grid Engine's queue."""

from dataclasses import replace

from gpuview.analysis.state import ClusterState
from gpuview.model.hostlist import short_name
from gpuview.model.job import JobRow
from gpuview.model.text import suggest
from gpuview.model.units import known_total
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Group, Table
from gpuview.text.cells import UNKNOWN, Cell, cell, plain
from gpuview.views.jobs import columns
from gpuview.views.jobs.columns import row_key
from gpuview.views.jobs.states import job_trouble
from gpuview.views.jobs.totals import QUEUE_TOTALS


def unknown_queue_or_host(state: ClusterState, wanted: Filter) -> str | None:
    grid = state.snapshots.first(CELL).data
    if not grid or not grid.hosts:
        return None
    queues = {queue.name for host in grid.hosts for queue in host.queues}
    hosts = {name for host in grid.hosts for name in (host.name, short_name(host.name))}
    for term, column_type, known in (
        ("queue", column_types.WORD, queues),
        ("host", column_types.NODE, hosts),
    ):
        for name in wanted.wanted(term):
            if not any(map(column_type.matcher(name), known)):
                return f"no {term} '{name}'{suggest(name, known)}"
    return None


def _priority(row: JobRow, _width: int) -> Cell:
    job = row.job
    if job.priority is None:
        return UNKNOWN
    offset = "" if job.priority_offset is None else f" ({job.priority_offset:+})"
    return cell(str(job.priority)) + cell(offset, "dim")


def _priorities(group: Group[JobRow]) -> tuple[str, ...]:
    rows = {row.job.priority: row for row in group.rows if row.job.priority is not None}
    return tuple(plain(_priority(rows[priority], 0)) for priority in sorted(rows, reverse=True))


SGE_JOBS = Table(
    "job",
    (
        columns.ID,
        columns.NAME,
        columns.USER,
        columns.ACCOUNT,
        replace(columns.PARTITION, heading="Queue", priority=2),
        columns.STATE,
        Column[JobRow](
            "flags",
            "Flags",
            help="held, error, deleting, restarted or starting",
            value=lambda row: row.job.flags,
            type=column_types.WORDS,
        ),
        replace(columns.CPUS, heading="Slots", priority=ALWAYS),
        columns.GPUS,
        columns.GPU_SHARE,
        columns.GPUS_BY_TYPE,
        columns.GPU_INDICES,
        columns.GPU_UTIL,
        columns.GPU_MEMORY.with_priority(6),
        columns.GPU_UTILS.with_priority(9),
        columns.GPU_ORIGIN.with_priority(8),
        Column[JobRow](
            "mem_used_bytes",
            "Used",
            help="The host memory that it uses now",
            value=lambda row: row.job.usage.mem_used_bytes,
            type=column_types.SIZE,
            priority=1,
            label="Memory used",
        ),
        columns.PEAK_MEMORY.with_priority(3),
        replace(columns.MEMORY, heading="Asked", priority=1),
        replace(
            columns.PRIORITY,
            heading="Prio",
            help="Its -p, and in brackets the distance from the site's baseline",
            priority=2,
            draw=_priority,
        ),
        Column[JobRow](
            "priority_offset",
            "Over baseline",
            help="Its -p less the site's baseline",
            value=lambda row: row.job.priority_offset,
            type=column_types.COUNT,
        ),
        columns.TIME.with_priority(3),
        columns.LIMIT,
        columns.NODES,
        columns.WHERE,
        columns.REASON,
        Column[JobRow](
            "requests",
            "Requests",
            help="Its -l, defaults included",
            value=lambda row: row.job.requests,
            type=column_types.TEXT,
            priority=5,
            tone=lambda _: "dim",
            min_width=20,
        ),
        columns.DEPENDENCY,
        columns.RESERVATION,
        columns.TASKS,
        columns.SUBMIT,
        columns.START,
        columns.WORKDIR,
        columns.COMMAND,
        columns.FINDINGS,
        columns.NOT_CHECKED,
    ),
    key=row_key,
    trouble=job_trouble,
    groupings=("user", "queue", "state"),
    totals=(
        *(
            replace(total, heading="Slots") if total.key == "cpus" else total
            for total in QUEUE_TOTALS
            if total.key != "gpus_by_type"
        ),
        Column[Group[JobRow]](
            "mem_used_bytes",
            "Used",
            help="Host memory in use",
            value=lambda g: known_total(row.job.usage.mem_used_bytes for row in g.rows),
            type=column_types.SIZE,
            priority=2,
        ),
        Column[Group[JobRow]](
            "priorities",
            "Priorities",
            help="The -p values of their jobs",
            value=_priorities,
            type=column_types.WORDS,
            priority=2,
            min_width=12,
        ),
    ),
    csv_last=("gpu_share", "gpu_util_by_gpu", "gpu_util_from", "findings", "not_checked"),
    totals_csv_last=("gpu_share", "gpu_share_pending"),
)
