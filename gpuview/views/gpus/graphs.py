"""Graphs of the utilisation of a job's GPUs."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.gpus import idle_seconds
from gpuview.analysis.readings import gpus_of
from gpuview.model.gpu import Gpu
from gpuview.model.job import Job
from gpuview.model.text import plural
from gpuview.model.units import format_duration, format_percent
from gpuview.text.cells import Cell, cell, join
from gpuview.text.page import Series, graphs
from gpuview.views.gpus.page import xid_lines
from gpuview.views.view import RenderContext

UNUSED_AFTER_S = 10  # its owner wants to know sooner than an admin may call it idle


def utilisation_graphs(gpus: Sequence[tuple[str, Gpu]], since: float, width: int) -> list[Cell]:
    """Each GPU comes with its node's name."""
    series = [
        Series(
            f"{node} GPU {gpu.label}",
            [(s.time, s.util_pct) for s in gpu.trace.samples if s.time >= since],
            100,
            format_percent,
        )
        for node, gpu in gpus
    ]
    return graphs(series, width, 3 if len(series) <= 4 else 2)


def job_graphs(job: Job, context: RenderContext, only_caption: bool = False) -> list[Cell]:
    gpus = gpus_of(job, context.state.jobs.readings)
    rule = replace(context.state.settings, idle_after_s=UNUSED_AFTER_S)
    quiet = [s for gpu in gpus if (s := idle_seconds(gpu.reading.trace, job.start, rule))]
    verb, count = "is" if len(quiet) == 1 else "are", plural(job.gpus or len(gpus), "GPU")
    since = format_duration(min(quiet, default=0))
    verdict = f"{len(quiet)} of its {count} {verb} unused, for {since}"
    report = gpus[0].report if gpus else None
    origin = (
        f"from {report.origin}, {format_duration(context.state.now - report.taken_at)} ago"
        if report
        else ""
    )
    caption = join([cell(verdict if quiet else "", "warn bold"), cell(origin, "dim")])
    named = [] if only_caption else [(gpu.node, gpu.reading) for gpu in gpus]
    drawn = utilisation_graphs(named, job.start or 0, context.width)
    return [caption, *drawn, *xid_lines(named, context.width)] if gpus else []
