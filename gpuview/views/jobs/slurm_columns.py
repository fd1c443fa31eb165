"""The columns of Slurm's queue."""

from gpuview.model.job import JobRow
from gpuview.tables import column_types
from gpuview.tables.column import Column
from gpuview.tables.table import Table
from gpuview.views.jobs import columns
from gpuview.views.jobs.columns import row_key
from gpuview.views.jobs.states import job_trouble
from gpuview.views.jobs.totals import QUEUE_TOTALS

SLURM_JOBS = Table(
    "job",
    (
        columns.CLUSTER,
        columns.ID,
        columns.NAME,
        columns.USER,
        columns.ACCOUNT.with_priority(4),
        columns.PARTITION.with_priority(2),
        columns.QOS.with_priority(5),
        columns.STATE,
        columns.GPUS,
        columns.GPU_SHARE,
        columns.GPUS_BY_TYPE,
        columns.GPU_INDICES,
        columns.GPU_UTIL,
        columns.GPU_RECENT.with_priority(2),
        columns.GPU_MEMORY.with_priority(2),
        columns.GPUS_MEASURED,
        columns.GPU_UTILS.with_priority(7),
        columns.GPU_ORIGIN.with_priority(6),
        columns.CPUS.with_priority(3),
        columns.MEMORY.with_priority(3),
        columns.TIME,
        columns.LIMIT,
        columns.NODES,
        Column[JobRow](
            "node_count",
            "Node count",
            help="Its number of nodes",
            value=lambda row: row.job.node_count,
            type=column_types.COUNT,
        ),
        columns.WHERE,
        columns.REASON.with_priority(4),
        columns.PRIORITY.with_priority(6),
        columns.DEPENDENCY,
        columns.RESERVATION,
        Column[JobRow](
            "constraint",
            "Constraint",
            help="Its --constraint",
            value=lambda row: row.job.requests,
            type=column_types.TEXT,
        ),
        columns.TASKS,
        columns.SUBMIT.with_priority(7),
        columns.START,
        columns.ESTIMATE.with_priority(4),
        columns.WORKDIR,
        columns.COMMAND,
        columns.FINDINGS,
        columns.NOT_CHECKED,
    ),
    key=row_key,
    trouble=job_trouble,
    groupings=("user", "account", "partition", "state", "cluster"),
    totals=QUEUE_TOTALS,
    csv_last=(
        "cluster",
        "gpu_share",
        "gpu_util_by_gpu",
        "gpu_util_from",
        "findings",
        "not_checked",
    ),
    totals_csv_last=("gpu_share", "gpu_share_pending"),
)
