"""Runs of Slurm's jobs, or of Grid Engine's."""

from dataclasses import replace

from gpuview.reports.report import Report, Request
from gpuview.tables.history import HISTORY, history_scope


def report(request: Request) -> Report:
    scope = history_scope(request.window, request.filter, None if request.all else request.me)
    slurm, grid = (
        Report(replace(HISTORY, needs=(source,)), history=scope)
        for source in ("slurm_history", "sge_history")
    )
    return grid if request.sge else slurm._replace(otherwise=grid)
