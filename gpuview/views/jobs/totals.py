"""The totals of a group of jobs in a queue."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from gpuview.model.job import Job, JobRow
from gpuview.model.units import known_total
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group
from gpuview.text.cells import UNKNOWN, Cell, cell


def count_tasks(rows: Iterable[JobRow], state: str) -> int:
    return sum(row.job.tasks for row in rows if row.job.state == state)


def _with_nodes(group: Group[JobRow]) -> list[Job]:
    return [row.job for row in group.rows if row.job.nodes]


def _held_by_type(group: Group[JobRow]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for job in _with_nodes(group):
        counts.update(job.gpus_by_type)
    return dict(counts)


def _wanted(group: Group[JobRow], amount: Callable[[Job], float | None]) -> float:
    pending = (row.job for row in group.rows if row.job.state == "PENDING")
    return sum((amount(job) or 0) * job.unthrottled_tasks for job in pending)


def _drawn_with_shares(
    add_up: Callable[[Group[JobRow], Callable[[Job], float | None]], float | None],
) -> Callable[[Group[JobRow], int], Cell]:
    def draw(group: Group[JobRow], _width: int) -> Cell:
        amount = add_up(group, attrgetter("gpu_amount"))
        return UNKNOWN if amount is None else cell(column_types.SHARE.format(amount))

    return draw


def _held(group: Group[JobRow], amount: Callable[[Job], float | None]) -> float | None:
    jobs = _with_nodes(group)
    return known_total(map(amount, jobs)) if jobs else 0


QUEUE_TOTALS = (
    Column[Group[JobRow]](
        "gpus",
        "GPUs held",
        help="GPUs that running jobs hold",
        value=lambda g: _held(g, attrgetter("gpus")),
        draw=_drawn_with_shares(_held),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Column[Group[JobRow]](
        "gpus_pending",
        "GPUs queued",
        help="GPUs that pending jobs ask for, less the tasks that a throttle holds back",
        value=lambda g: _wanted(g, attrgetter("gpus")),
        draw=_drawn_with_shares(_wanted),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Column[Group[JobRow]](
        "jobs",
        "Jobs",
        help="Jobs and array tasks",
        value=lambda g: sum(row.job.tasks for row in g.rows),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Column[Group[JobRow]](
        "running",
        "Running",
        help="Those that run",
        value=lambda g: count_tasks(g.rows, "RUNNING"),
        type=column_types.COUNT,
        priority=1,
    ),
    Column[Group[JobRow]](
        "pending",
        "Pending",
        help="Those that wait",
        value=lambda g: count_tasks(g.rows, "PENDING"),
        type=column_types.COUNT,
        priority=1,
    ),
    Column[Group[JobRow]](
        "cpus",
        "CPUs",
        help="CPUs or slots held",
        value=lambda g: _held(g, attrgetter("cpus")),
        type=column_types.COUNT,
        priority=1,
    ),
    Column[Group[JobRow]](
        "mem_bytes",
        "Mem",
        help="Host memory held",
        value=lambda g: _held(g, attrgetter("mem_bytes")),
        type=column_types.SIZE,
        priority=2,
    ),
    Column[Group[JobRow]](
        "gpus_by_type",
        "GPU types",
        help="GPUs held, by type",
        value=_held_by_type,
        type=column_types.BY_TYPE,
        priority=3,
        min_width=12,
    ),
    Column[Group[JobRow]](
        "gpu_share",
        "GPU share",
        help="Parts of GPUs held, besides the whole ones",
        value=lambda g: _held(g, attrgetter("gpu_share")),
        type=column_types.SHARE,
    ),
    Column[Group[JobRow]](
        "gpu_share_pending",
        "Share queued",
        help="Parts of GPUs that pending jobs ask for",
        value=lambda g: _wanted(g, attrgetter("gpu_share")),
        type=column_types.SHARE,
    ),
)
