"""The table of each scheduler's queue."""

from gpuview.model.job import JobRow
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables.table import Table
from gpuview.views.jobs.sge_columns import SGE_JOBS
from gpuview.views.jobs.slurm_columns import SLURM_JOBS

CONFIG_NAMES = {SLURM.name: "jobs", GRID_ENGINE.name: "sge_jobs"}


def queue_table(scheduler: str) -> Table[JobRow]:
    """Returns the scheduler's queue table, or Slurm's if it has none of its own."""
    return SGE_JOBS if scheduler == GRID_ENGINE.name else SLURM_JOBS
