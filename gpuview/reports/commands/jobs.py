"""Slurm's jobs, or Grid Engine's."""

from functools import partial

from gpuview.analysis.nodes import this_node
from gpuview.model.job import Job
from gpuview.model.world import World
from gpuview.reports.commands.hosts import check_names
from gpuview.reports.report import Report, Request
from gpuview.tables.sge import SGE_JOBS
from gpuview.tables.slurm import SLURM_JOBS, on_this_node
from gpuview.tables.table import Table


def report(request: Request) -> Report:
    def of(table: Table[Job]) -> Report:
        return Report(on_this_node(table), why_empty=_not_a_node) if request.here else Report(table)

    grid = of(SGE_JOBS)._replace(check=partial(check_names, request.filter))
    return grid if request.sge else of(SLURM_JOBS)._replace(otherwise=grid)


def _not_a_node(world: World) -> str | None:
    return None if this_node(world) else f"{world.hostname} is not one of the scheduler's nodes"
