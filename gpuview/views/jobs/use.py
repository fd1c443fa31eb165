"""Draws what a job uses: its GPUs and its hosts over the run, and the scheduler's figures."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter

from gpuview.analysis.gpus.recorded import ORIGIN
from gpuview.analysis.verdicts.evidence import HostTrace, HostUse, JobEvidence
from gpuview.analysis.verdicts.hung_time import seconds_hung
from gpuview.model import roles
from gpuview.model.curves import SPEED, named
from gpuview.model.finding import Finding, is_surely_hung
from gpuview.model.job import Job, JobRow
from gpuview.model.units import (
    format_duration,
    format_figure,
    format_gpu_memory,
    format_percent,
    format_size,
)
from gpuview.tables.layout import UNLIMITED
from gpuview.text.cells import Cell, cell, join, wrap
from gpuview.text.graphs import Series, graphs
from gpuview.text.page import heading
from gpuview.views.gpus.graphs import job_graphs
from gpuview.views.gpus.page import xid_lines
from gpuview.views.jobs.watch import can_watch
from gpuview.views.view import RenderContext

UNUSED_AFTER_S = 10  # its owner wants to know sooner than an admin may call it idle

_HOW_TO_RECORD = (
    cell("No GPU reading: put ", "dim")
    + cell("gpuview record", "accent")
    + cell(" in your job's script", "dim")
)


def _lacks_a_reading(job: Job) -> bool:
    return job.usage.gpu_util_pct is None and bool(job.nodes and job.gpu_amount)


def how_to_get_a_reading(job: Job, is_mine: bool, context: RenderContext) -> Cell:
    """Returns a hint for a job that has held GPUs and has no reading of them."""
    if not _lacks_a_reading(job):
        return ()
    state = context.state
    if not is_mine:
        lacks_telemetry = state.snapshots.are_absent(roles.READINGS) and job.state == "RUNNING"
        text = "No GPU reading: others' jobs need --prometheus, --gpudash or --ssh."
        return cell(text, "dim") if lacks_telemetry else ()
    has_key = context.scope.is_live and can_watch(job, state)
    live = cell(", or press ", "dim") + cell("w", "accent") if has_key else ()
    return _HOW_TO_RECORD + live + cell(".", "dim")


def hint_on_readings(evidence: JobEvidence, context: RenderContext) -> Cell:
    """Returns that hint for a job's page, unless it has readings or no script to put a line in."""
    if evidence.has("gpus") or evidence.is_interactive:
        return ()
    return how_to_get_a_reading(evidence.job, evidence.is_mine, context)


def how_to_record(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Returns a hint for below a table on a terminal, if one of my jobs in it has no reading."""
    mine = (row.job for row in rows if row.job.user == context.state.me)
    if context.width == UNLIMITED or not any(map(_lacks_a_reading, mine)):
        return []
    return [(), _HOW_TO_RECORD + cell(".", "dim")]


def live_usage(evidence: JobEvidence) -> Cell:
    """Returns the scheduler's own figures for a running job, in one line."""
    job = evidence.job
    host = evidence.host or HostUse()
    if not (usage := host.live):
        return ()

    def figures() -> Iterator[str]:
        if usage.gpu_util_pct is not None:
            yield f"GPUs {format_percent(usage.gpu_util_pct)} busy"
        if usage.gpu_mem_bytes:
            yield f"GPU memory {format_gpu_memory(usage.gpu_mem_bytes)}"
        if usage.busy_cpus is not None:
            yield f"{min(usage.busy_cpus, job.cpus or math.inf):.1f} of {job.cpus} CPUs busy"
        elif usage.cpu_s is not None:
            yield f"CPU time {format_duration(usage.cpu_s)}"
        if usage.mem_bytes:
            limit = f" of {format_size(job.mem_bytes)}" if job.mem_bytes else ""
            cache = " with the page cache" if usage.mem_has_page_cache else ""
            yield f"memory {format_size(usage.mem_bytes)}{limit}{cache}"

    listed = list(map(cell, figures()))
    age = format_duration(max(0, evidence.read_at - host.live_read_at))
    return join([*listed, cell(f"from sstat, {age} ago", "dim")]) if listed else ()


def reading_lines(
    evidence: JobEvidence, context: RenderContext, findings: Sequence[Finding] = ()
) -> list[Cell]:
    """Draws each GPU and each recorded host over the whole run, or over its last part."""
    job, width = evidence.job, context.width
    gpus = evidence.gpus or ()
    traces = evidence.host.traces if evidence.host else ()
    end = job.end if job.has_ended and job.end else evidence.read_at
    window_s = context.scope.page_window_s
    since = max(job.start or 0, end - window_s if window_s else 0)
    lines = wrap(_caption(evidence), width) if evidence.judged_gpus and not job.has_ended else []
    origins = {gpu.origin for gpu in gpus} or {ORIGIN}
    if not lines and (gpus or traces):
        lines = heading("Recording" if origins == {ORIGIN} else "GPUs", width)
    if window_s and (gpus or traces):
        lines.append(cell(f"its last {format_duration(window_s)}; t shows more", "dim"))
    hung_s = seconds_hung(evidence) if is_surely_hung(findings) else 0
    readings = [(gpu.node, gpu.reading) for gpu in gpus]
    host = [series for trace in traces for series in _host_series(trace, job, since)]
    host = [*_speed_series(evidence, since), *host]
    return [
        *lines,
        *job_graphs(readings, since, context, hung_s),
        *(graphs(host, width, 2) if host else ()),
        *xid_lines(readings, width),
    ]


def _speed_series(evidence: JobEvidence, since: float) -> Iterator[Series]:
    """Yields the job's pace over time, so that a drop can be seen beside its cause."""
    if (speed := named(evidence.curves, SPEED)) and len(speed.times) > 1:
        points = [each for each in zip(speed.times, speed.values, strict=True) if each[0] >= since]
        yield Series(
            "Steps a second", [sorted(points, key=itemgetter(0))], None, format_figure, "power"
        )


def _host_series(trace: HostTrace, job: Job, since: float) -> Iterator[Series]:
    samples = [sample for sample in trace.samples if sample.time >= since]
    nodes = max(1, len(job.nodes))
    busy = [
        (b.time, (b.cpu_s - a.cpu_s) / (b.time - a.time))
        for a, b in pairwise(samples)
        if b.time > a.time
    ]
    yield Series(f"{trace.node} busy CPUs", [busy], (job.cpus or 1) / nodes, "{:.1f}".format, "cpu")
    memory = max((job.mem_bytes or 0) / nodes, trace.mem_peak_bytes)
    used = [(sample.time, sample.mem_bytes) for sample in samples]
    yield Series(f"{trace.node} memory", [used], memory, format_size, "memory")


def _caption(evidence: JobEvidence) -> Cell:
    """Names the source of a running job's readings, and the GPUs that have only just gone quiet."""
    job, gpus = evidence.job, evidence.judged_gpus
    quiet_since = ((gpu, gpu.reading.trace.quiet_since) for gpu in gpus)
    times_s = (gpu.read_at - max(since, job.start or 0) for gpu, since in quiet_since if since)
    quiet_s = [seconds for seconds in times_s if seconds >= UNUSED_AFTER_S]
    parts = []
    if len(quiet_s) > sum(gpu.idle_s is not None for gpu in gpus):
        held = job.gpus or len(gpus)
        which = "Its GPU" if held == 1 else f"{len(quiet_s)} of its {held} GPUs"
        verb = "is" if len(quiet_s) == 1 else "are"
        parts.append(
            cell(f"{which} {verb} unused, for {format_duration(min(quiet_s))}", "warn bold")
        )
    age = format_duration(max(0, evidence.read_at - gpus[0].read_at))
    return join([*parts, cell(f"from {gpus[0].origin}, {age} ago", "dim")])
