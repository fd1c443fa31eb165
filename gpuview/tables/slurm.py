"""Slurm's queue."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.jobs import slurm_jobs, with_gpu_use
from gpuview.analysis.nodes import this_node
from gpuview.model.job import Job
from gpuview.model.world import TELEMETRY, World
from gpuview.tables import column_types
from gpuview.tables import job_columns as job
from gpuview.tables.column import ALWAYS
from gpuview.tables.table import Table

SLURM_JOBS = Table(
    "job",
    (
        job.ID,
        job.NAME,
        job.USER,
        job.ACCOUNT.with_priority(4),
        job.PARTITION.with_priority(2),
        job.QOS.with_priority(5),
        job.STATE,
        job.GPUS,
        job.GPUS_BY_TYPE,
        job.GPU_INDICES,
        job.GPU_UTIL.with_priority(1),
        job.GPU_RECENT.with_priority(2),
        job.GPU_MEMORY.with_priority(2),
        job.GPUS_MEASURED,
        job.CPUS.with_priority(3),
        job.MEMORY.with_priority(3),
        job.TIME,
        job.LIMIT,
        job.NODES,
        job.C(
            "node_count",
            "Node count",
            help="Its number of nodes",
            value=lambda j: j.node_count,
            type=column_types.COUNT,
        ),
        job.WHERE,
        job.REASON.with_priority(4),
        job.PRIORITY.with_priority(6),
        job.DEPENDENCY,
        job.RESERVATION,
        job.C(
            "constraint",
            "Constraint",
            help="Its --constraint",
            value=lambda j: j.requests,
            type=column_types.TEXT,
        ),
        job.TASKS,
        job.SUBMIT.with_priority(7),
        job.START,
        job.ESTIMATE.with_priority(4),
        job.WORKDIR,
        job.COMMAND,
    ),
    lambda world: with_gpu_use(world, slurm_jobs(world)),
    key=job.job_key,
    needs=("slurm",),
    uses=("slurm_nodes", "nvml", "processes", *TELEMETRY),
    groupings=("user", "account", "partition", "state"),
    totals=job.QUEUE_TOTALS,
)


def on_this_node(table: Table[Job]) -> Table[Job]:
    """Only this node's jobs, with their GPUs' indices and use in front."""

    def rows(world: World) -> Sequence[Job]:
        node = this_node(world)
        return [row for row in table.rows(world) if node and node.name in row.nodes]

    ranks = {
        "gpu_indices": 1,
        "gpu_util_pct": ALWAYS,
        "gpu_mem_pct": ALWAYS,
        "where": None,
        "reason": None,
    }
    columns = tuple(
        column.with_priority(ranks.get(column.key, column.priority)) for column in table.columns
    )
    return replace(table, rows=rows, columns=columns)
