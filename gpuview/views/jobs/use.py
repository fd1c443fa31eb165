"""What a job's page says of its use: from readings, its recording and the scheduler."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuview.analysis.gpus.held_gpu import HeldGpu, idle_seconds
from gpuview.analysis.gpus.readings import gpus_of
from gpuview.analysis.gpus.recorded import of_run
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import Job, JobRow
from gpuview.model.recording import LiveUsageQuery, Recording, SeriesQuery
from gpuview.model.source import Request
from gpuview.model.units import format_duration, format_gpu_memory, format_percent, format_size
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


def how_to_get_a_reading(job: Job, context: RenderContext) -> Cell:
    """Empty for a job that has one, or has held no GPU."""
    if not _lacks_a_reading(job):
        return ()
    state = context.state
    if job.user != state.me:
        lacks_telemetry = state.snapshots.are_absent(roles.READINGS) and job.state == "RUNNING"
        text = "No GPU reading: others' jobs need --prometheus, --gpudash or --ssh."
        return cell(text, "dim") if lacks_telemetry else ()
    has_key = context.scope.is_live and can_watch(job, state)
    live = cell(", or press ", "dim") + cell("w", "accent") if has_key else ()
    return _HOW_TO_RECORD + live + cell(".", "dim")


def how_to_record(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Below a table on a terminal, if one of my jobs in it has no reading."""
    mine = (row.job for row in rows if row.job.user == context.state.me)
    if context.width == UNLIMITED or not any(map(_lacks_a_reading, mine)):
        return []
    return [(), _HOW_TO_RECORD + cell(".", "dim")]


def _live_query(job: Job) -> LiveUsageQuery:
    return LiveUsageQuery(job.raw_id, job.gpus or 0)


def use_requests(job: Job, state: ClusterState) -> list[Request]:
    """A scheduler tells only a job's owner what it uses, and only she has its recording."""
    if job.user != state.me or not job.nodes:
        return []
    requests = [roles.RECORDED_SERIES.request(SeriesQuery(job.raw_id), once=job.state != "RUNNING")]
    if job.state == "RUNNING":
        requests.append(roles.LIVE_USAGE.about(job, _live_query(job)))
    return requests


def recordings_of(job: Job, state: ClusterState) -> list[Recording]:
    listing = state.snapshots.first(roles.RECORDED_SERIES, SeriesQuery(job.raw_id)).data
    return of_run(job, listing.rows) if listing and job.user == state.me else []


def live_usage(job: Job, state: ClusterState) -> Cell:
    snapshot = state.snapshots.first(roles.LIVE_USAGE, _live_query(job), job)
    if job.state != "RUNNING" or snapshot.status == "absent":
        return ()
    if not (usage := snapshot.data):
        return cell(f"! {snapshot.error}" if snapshot.error else "", "warn")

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

    listed, age = list(map(cell, figures())), format_duration(snapshot.age_s(state.now) or 0)
    return join([*listed, cell(f"from sstat, {age} ago", "dim")]) if listed else ()


def _host_series(recording: Recording, job: Job) -> Iterator[Series]:
    node, samples, nodes = recording.name.node, recording.host, max(1, len(job.nodes))
    busy = [
        (b.time, (b.cpu_s - a.cpu_s) / (b.time - a.time))
        for a, b in pairwise(samples)
        if b.time > a.time
    ]
    cpus = (job.cpus or 1) / nodes
    yield Series(f"{node} busy CPUs", [busy], cpus, "{:.1f}".format, "cpu")
    memory = max((job.mem_bytes or 0) / nodes, recording.mem_peak_bytes)
    used = [(each.time, each.mem_bytes) for each in samples]
    yield Series(f"{node} memory", [used], memory, format_size, "memory")


def recorded_lines(job: Job, recordings: Sequence[Recording], context: RenderContext) -> list[Cell]:
    if not recordings:
        return []
    gpus = [(each.name.node, gpu.reading) for each in recordings for gpu in each.gpus]
    host = [series for each in recordings for series in _host_series(each, job)]
    return [
        *heading("Recording", context.width),
        *job_graphs(gpus, 0, context),
        *graphs(host, context.width, 2),
        *xid_lines(gpus, context.width),
    ]


def reading_lines(job: Job, context: RenderContext) -> list[Cell]:
    """Of a running job's GPUs. Its recording, where it has one, goes further back."""
    state, recordings = context.state, recordings_of(job, context.state)
    gpus = gpus_of(job, state.jobs.readings)
    lines = wrap(_caption(job, gpus, state), context.width) if gpus else []
    if not any(each.gpus for each in recordings):
        named = [(gpu.node, gpu.reading) for gpu in gpus]
        lines += [*job_graphs(named, job.start or 0, context), *xid_lines(named, context.width)]
    return lines + recorded_lines(job, recordings, context)


def _caption(job: Job, gpus: Sequence[HeldGpu], state: ClusterState) -> Cell:
    rule = state.settings._replace(idle_after_s=UNUSED_AFTER_S)
    quiet = [s for gpu in gpus if (s := idle_seconds(gpu.reading.trace, job.start, rule))]
    parts = []
    if len(quiet) > sum(gpu.state == "idle" for gpu in gpus):
        held, verb = job.gpus or len(gpus), "is" if len(quiet) == 1 else "are"
        which = "Its GPU" if held == 1 else f"{len(quiet)} of its {held} GPUs"
        parts.append(cell(f"{which} {verb} unused, for {format_duration(min(quiet))}", "warn bold"))
    if report := gpus[0].report:
        age = format_duration(state.now - report.taken_at)
        parts.append(cell(f"from {report.origin}, {age} ago", "dim"))
    return join(parts)
