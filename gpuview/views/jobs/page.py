"""The page of a job in the queue, and the lines about the job under the cursor."""

from collections.abc import Iterator
from functools import partial

from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.state import ClusterState
from gpuview.analysis.waiting import free_matching_gpus
from gpuview.model import roles
from gpuview.model.finding import Finding
from gpuview.model.job import UNKNOWN_TYPE, Job, JobRow, WaitQuery
from gpuview.model.source import Request
from gpuview.model.text import plural
from gpuview.model.units import format_duration, format_time
from gpuview.schedulers.dialects import why_waiting
from gpuview.tables import column_types
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, join, plain, wrap
from gpuview.text.page import Fact, facts, heading
from gpuview.views.findings import verdict, verdict_lines
from gpuview.views.jobs.array_page import array_in_words, array_lines
from gpuview.views.jobs.columns import GPU_UTILS, plain_columns
from gpuview.views.jobs.follow import follow_job, has_ended
from gpuview.views.jobs.post_mortem import post_mortem, post_mortem_requests
from gpuview.views.jobs.use import (
    how_to_get_a_reading,
    live_usage,
    reading_lines,
    use_requests,
)
from gpuview.views.view import Page, RenderContext


def _reason(reason: Finding) -> list[Cell]:
    never = cell("It will never start. " if reason.kind == "never" else "", "bad bold")
    evidence = (cell(text, "head") for text in reason.evidence)
    return [never + cell(reason.message), join([*evidence, cell(reason.advice, "dim")])]


def _prospects(job: Job, state: ClusterState) -> Cell:
    parts = []
    if job.start and job.start > state.now:
        parts.append(cell("start estimate ", "dim") + cell(format_time(job.start)))
    for name, position, of in state.waiting.places(job):
        parts.append(cell(f"#{position} of {of}") + cell(f" in {name}", "dim"))
    if (free := free_matching_gpus(state.nodes.rows, job)) is not None:
        parts.append(cell(plural(free, "matching GPU")) + cell(" free", "dim"))
    return join(parts)


def _time_left(job: Job) -> str | None:
    if job.state != "RUNNING" or job.limit_s is None or job.elapsed_s is None:
        return None
    return format_duration(job.limit_s - job.elapsed_s)


def job_preview(row: JobRow, context: RenderContext) -> list[Cell]:
    job, state = row.job, context.state
    if row.members:
        return [array_in_words(row)]
    if job.state == "PENDING":
        reason = row.why_waiting or why_waiting(job)
        return [*_reason(reason), () if reason.kind == "never" else _prospects(job, state)]
    left, held = _time_left(job), column_types.INDICES.format(job.gpu_indices)
    parts = [
        cell(job.name, "bold"),
        cell(f"{left} left" if left else ""),
        cell(held and f"GPUs {held}"),
    ]
    each_gpu = cell(GPU_UTILS.text(row) or "")
    origin = cell(f"from {job.usage.gpu_origin}" if job.usage.gpu_origin else "", "dim")
    last_line = (
        join([each_gpu, origin])
        or how_to_get_a_reading(job, state)
        or cell(job.requests or "", "dim")
    )
    second_line = verdict(row.findings[0]) if row.findings else cell(job.workdir or "", "dim")
    return [join(parts), second_line, last_line]


def _wait_query(job: Job) -> WaitQuery:
    return WaitQuery(job.raw_id, job.reason or "", job.user, job.account, job.qos)


def _priority_and_limits(job: Job, state: ClusterState) -> Iterator[Fact]:
    snapshot = state.snapshots.first(roles.WAIT_FACTS, _wait_query(job), job)
    if known := snapshot.data:
        if factors := [f"{name} {points}" for name, points in known.priority_factors]:
            yield "Priority from", " + ".join(factors)
        yield from (("Limit", f"{owner}: {limit}") for owner, limit in known.limits)
    elif snapshot.error:
        yield "Priority, limits", snapshot.error


def _waiting(row: JobRow, context: RenderContext) -> list[Cell]:
    paragraphs = filter(plain, job_preview(row, context))
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, context.width)]
    return lines + facts(_priority_and_limits(row.job, context.state), context.width)


def _running(row: JobRow, context: RenderContext) -> list[Cell]:
    job, state, width = row.job, context.state, context.width
    notes = filter(plain, (how_to_get_a_reading(job, state), live_usage(job, state)))
    return [
        *verdict_lines(row.findings, width),
        *(line for note in notes for line in wrap(note, width)),
        *reading_lines(job, context),
    ]


def _lines(table: Table[JobRow], row: JobRow, context: RenderContext) -> list[Cell]:
    job, width = row.job, context.width
    if row.members:
        return array_lines(table, row, context)
    if has_ended(job):
        return post_mortem(row, context)
    lines = _waiting(row, context) if job.state == "PENDING" else _running(row, context)
    redundant = "gpus_by_type" if set(job.gpus_by_type) <= {UNKNOWN_TYPE} else "gpus"
    known = table.facts(
        row,
        "id",
        "start_estimate",
        "gpus_measured",
        "gpu_util_from",
        "gpu_util_by_gpu",
        "tasks",
        redundant,
        *plain_columns(job, context.state),
    )
    if left := _time_left(job):
        known.append(("Time left", left))
    known += [(stream, log.path) for stream, log in job_logs(job).items()]
    return [*lines, *heading("Job", width), *facts(known, width)] if lines else facts(known, width)


def _requests(row: JobRow, state: ClusterState) -> list[Request]:
    job = row.job
    if has_ended(job):
        return post_mortem_requests(row, state)
    if job.state == "PENDING":
        # Its place in the queue takes everybody's jobs.
        return [roles.WAIT_FACTS.about(job, _wait_query(job)), roles.QUEUE.about(job)]
    return use_requests(job, state)


def job_page(table: Table[JobRow]) -> Page[JobRow]:
    return Page(
        title=lambda row: f"Job {row.job.id}",
        lines=partial(_lines, table),
        requests=_requests,
        follow=follow_job,
    )
