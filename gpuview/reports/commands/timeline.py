"""Who held each GPU, and how busy it was."""

from gpuview.reports.report import Report, Request
from gpuview.tables.timeline import LEGEND, TIMELINE
from gpuview.text.cells import legend


def report(_request: Request) -> Report:
    return Report(
        TIMELINE,
        rests_on=("slurm_nodes",),
        below=lambda lanes, _: [(), legend(LEGEND)] if lanes else [],
    )
