"""Slurm's jobs, or Grid Engine's."""

from gpuview.analysis.nodes import this_node
from gpuview.model.job import Job
from gpuview.model.world import World
from gpuview.reports.report import Report, Request
from gpuview.tables.sge import SGE_JOBS
from gpuview.tables.slurm import SLURM_JOBS, on_this_node
from gpuview.tables.table import Table


def report(request: Request) -> Report:
    def of(table: Table[Job], nodes: str) -> Report:
        if not request.here:
            return Report(table)
        return Report(on_this_node(table), rests_on=(nodes,), remark=_not_a_node)

    grid = of(SGE_JOBS, "sge")
    return grid if request.sge else of(SLURM_JOBS, "slurm_nodes")._replace(otherwise=grid)


def _not_a_node(world: World) -> str | None:
    return None if this_node(world) else f"{world.hostname} is not one of the scheduler's nodes"
