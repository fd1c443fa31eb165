"""A row for each job that holds GPUs idle or hung."""

from collections import Counter

from gpuview.analysis.gpus.idle import IdleHolder, count_gpus
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group, Table
from gpuview.text.cells import Cell, cell
from gpuview.views.cluster_column import cluster_column


def _gpus(holder: IdleHolder, _width: int) -> Cell:
    of = f" of {holder.job.gpus}" if holder.job and holder.job.gpus else ""
    return cell(str(len(holder.gpus))) + cell(of, "dim")


IDLE = Table(
    "idle holder",
    (
        Column[IdleHolder](
            "idle_gpu_hours",
            "GPU-h",
            label="GPU-hours lost",
            help="Idle or hung time, added up over its GPUs",
            value=lambda h: h.gpu_hours,
            type=column_types.AMOUNT,
            priority=ALWAYS,
            tone=lambda _: "warn bold",
        ),
        Column[IdleHolder](
            "user",
            "User",
            help="Who holds them",
            value=lambda h: h.user,
            type=column_types.USER,
            priority=ALWAYS,
            min_width=10,
        ),
        cluster_column(lambda h: h.cluster),
        Column[IdleHolder](
            "job",
            "Job",
            help="The job that holds them",
            value=lambda h: h.job_id,
            type=column_types.JOB,
            priority=ALWAYS,
        ),
        Column[IdleHolder](
            "name",
            "Name",
            help="The job's name",
            value=lambda h: h.job and h.job.name,
            type=column_types.NAME,
            priority=1,
            min_width=16,
        ),
        Column[IdleHolder](
            "account",
            "Account",
            help="The account that is charged",
            value=lambda h: h.job and h.job.account,
            priority=3,
            may_move_up=True,
            min_width=12,
        ),
        Column[IdleHolder](
            "gpus",
            "GPUs",
            help="Its idle or hung GPUs, of all that it holds",
            value=lambda h: len(h.gpus),
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=_gpus,
        ),
        Column[IdleHolder](
            "type",
            "Type",
            help="Their types",
            value=lambda h: tuple(Counter(gpu.type for gpu in h.gpus)),
            type=column_types.GPU_TYPES,
            priority=2,
            min_width=9,
        ),
        Column[IdleHolder](
            "held_as",
            "State",
            help="Whether they are idle, or their job is hung",
            value=lambda h: "idle" if h.hung_s is None else "hung",
            priority=ALWAYS,
            tone=lambda h: "warn" if h.hung_s is None else "bad-badge",
        ),
        Column[IdleHolder](
            "idle_s",
            "For",
            help="The longest that one of them has been idle or hung",
            value=lambda h: max(map(h.seconds_on, h.gpus)),
            type=column_types.DURATION,
            priority=ALWAYS,
        ),
        Column[IdleHolder](
            "nodes",
            "Nodes",
            help="Where they are",
            value=lambda h: tuple(Counter(gpu.node for gpu in h.gpus)),
            type=column_types.NODES,
            priority=2,
            aliases=("node", "host"),
            min_width=8,
        ),
    ),
    key=lambda holder: holder.key,
    groupings=("user", "account"),
    totals=(
        Column[Group[IdleHolder]](
            "idle_gpu_hours",
            "GPU-h",
            help="Idle or hung time, added up over their GPUs",
            value=lambda g: sum(h.gpu_hours for h in g.rows),
            type=column_types.AMOUNT,
            priority=ALWAYS,
        ),
        Column[Group[IdleHolder]](
            "gpus",
            "GPUs",
            help="Their idle or hung GPUs",
            value=lambda g: count_gpus(g.rows),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Column[Group[IdleHolder]](
            "jobs",
            "Jobs",
            help="Their jobs with such GPUs",
            value=lambda g: sum(h.job_id is not None for h in g.rows),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        Column[Group[IdleHolder]](
            "job_ids",
            "Job ids",
            help="The ids of those jobs",
            value=lambda g: tuple(h.job_id for h in g.rows if h.job_id),
            type=column_types.JOBS,
            priority=ALWAYS,
            min_width=12,
        ),
    ),
    csv_last=("cluster", "held_as"),
)
