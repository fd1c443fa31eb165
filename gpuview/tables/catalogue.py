"""Every table, and so every field that the one filter knows."""

from typing import Any

from gpuview.tables.cluster import NODES
from gpuview.tables.column import Column
from gpuview.tables.filter import Filter
from gpuview.tables.gpus import NODE_GPUS
from gpuview.tables.history import HISTORY
from gpuview.tables.idle import IDLE
from gpuview.tables.processes import GPU_PROCESSES
from gpuview.tables.sge import HOSTS, SGE_JOBS
from gpuview.tables.slurm import SLURM_JOBS
from gpuview.tables.table import Table
from gpuview.tables.timeline import TIMELINE

TABLES: tuple[Table[Any], ...] = (
    NODE_GPUS,
    NODES,
    GPU_PROCESSES,
    SLURM_JOBS,
    HOSTS,
    SGE_JOBS,
    HISTORY,
    TIMELINE,
    IDLE,
)
VOCABULARY: dict[str, Column[Any]] = {
    name: column for table in TABLES for name, column in table.fields.items()
}


def parse_filter(text: str) -> Filter:
    return Filter.parse(text, VOCABULARY)
