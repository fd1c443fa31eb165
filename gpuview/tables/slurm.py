"""Slurm's queue."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.jobs import slurm_jobs, with_gpu_use
from gpuview.analysis.nodes import this_node
from gpuview.model.job import Job
from gpuview.model.world import TELEMETRY, World
from gpuview.tables import job_columns as job
from gpuview.tables import kinds
from gpuview.tables.column import ALWAYS
from gpuview.tables.table import Table

SLURM_JOBS = Table(
    "job",
    (
        job.ID,
        job.NAME,
        job.USER,
        job.ACCOUNT.at(4),
        job.PARTITION.at(2),
        job.QOS.at(5),
        job.STATE,
        job.GPUS,
        job.GPUS_BY_TYPE,
        job.GPU_INDICES,
        job.GPU_UTIL.at(1),
        job.GPU_RECENT.at(2),
        job.GPU_MEMORY.at(2),
        job.GPUS_MEASURED,
        job.CPUS.at(3),
        job.MEMORY.at(3),
        job.TIME,
        job.LIMIT,
        job.NODES,
        job.C(
            "node_count", "Node count", "Its number of nodes", lambda j: j.node_count, kinds.COUNT
        ),
        job.WHERE,
        job.REASON.at(4),
        job.PRIORITY.at(6),
        job.DEPENDENCY,
        job.RESERVATION,
        job.C("constraint", "Constraint", "Its --constraint", lambda j: j.requests, kinds.TEXT),
        job.TASKS,
        job.SUBMIT.at(7),
        job.START,
        job.ESTIMATE.at(4),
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
    columns = tuple(column.at(ranks.get(column.key, column.priority)) for column in table.columns)
    return replace(table, rows=rows, columns=columns)
