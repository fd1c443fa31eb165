"""The processes on this node's GPUs, or all of this host's."""

from gpuview.reports.report import Report, Request
from gpuview.tables.processes import ALL_PROCESSES, GPU_PROCESSES


def report(request: Request) -> Report:
    return Report(ALL_PROCESSES if request.all else GPU_PROCESSES)
