"""The dialect of each scheduler, by name."""

from collections.abc import Mapping

from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.schedulers.dialect import Dialect
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM

DIALECTS: Mapping[str, Dialect] = {dialect.name: dialect for dialect in (SLURM, GRID_ENGINE)}


def why_waiting(job: Job) -> Finding:
    return DIALECTS[job.scheduler].why_waiting(job)
