"""The plan view, which shows where a job would start soonest."""

import os
from collections.abc import Iterator, Sequence

from gpuview.analysis.placement.changes import gpus_in_words, memory_in_words
from gpuview.analysis.placement.doubts import PLUGIN
from gpuview.analysis.placement.plan import PlanRow
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import JobRow, is_job_id
from gpuview.model.plan import PlanQuery, PlanRequest
from gpuview.model.queue_query import QueueQuery
from gpuview.model.text import capitalised, plural
from gpuview.model.units import format_duration
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.text.cells import Cell, cell, join, spread, wrap
from gpuview.text.page import shell_lines
from gpuview.views.jobs.remedy import RULES
from gpuview.views.jobs.why import jobs_in_question, lookup_requests
from gpuview.views.jobs.why import missing as missing_jobs
from gpuview.views.needs import Needs
from gpuview.views.plan.columns import PLAN, options_of
from gpuview.views.plan.of_job import note_on_job, query_of_job, requests_of_job
from gpuview.views.queries import about_jobs
from gpuview.views.view import Page, Printed, RenderContext, Scope, View

ESTIMATES = (
    "~ is an estimate, for which every job runs to its time limit and no new one comes first."
)
TEST_ONLY = "sbatch --test-only with these options shows whether the plugin refuses it."
FITS_AS_IT_IS = "There is room for it now, as it is."
WAITS_IN_THE_BEST_PLACE = "It waits already where it would start soonest."


def _job_scope(scope: Scope) -> Scope | None:
    subject = scope.plan_subject
    return about_jobs(Scope(), [subject]) if subject and is_job_id(subject) else None


def _job_row(state: ClusterState, scope: Scope) -> JobRow | None:
    about = _job_scope(scope)
    rows = jobs_in_question(state, about, SLURM.name) if about else []
    return next((row for row in rows if row.job.state == "PENDING"), next(iter(rows), None))


def _query(state: ClusterState, scope: Scope) -> PlanQuery | None:
    """Returns the plan's query, or None while the job to be planned has not been looked up."""
    if not _job_scope(scope):
        return PlanQuery(scope.plan_options, scope.plan_subject)
    row = _job_row(state, scope)
    return row and query_of_job(row, scope.plan_options, state)


def _request(state: ClusterState, scope: Scope) -> PlanRequest | None:
    query = _query(state, scope)
    return None if query is None else state.snapshots.first(roles.PLAN_REQUEST, query).data


def _needs(state: ClusterState, scope: Scope) -> Needs:
    nodes, *rules = (role.request(scheduler=SLURM.name) for role in RULES)
    rules.append(roles.QUEUE.request(QueueQuery(with_indices=False), scheduler=SLURM.name))
    about = _job_scope(scope)
    query = _query(state, scope)
    asked = [] if query is None else [roles.PLAN_REQUEST.request(query)]
    lookups = lookup_requests(state, about) if about else []
    if row := _job_row(state, scope):
        lookups += requests_of_job(row, state)
    return Needs(
        required=[nodes], optional=[*asked, *rules], depends_on=[*asked, *rules], unlisted=lookups
    )


def _rows(state: ClusterState, scope: Scope) -> Sequence[PlanRow]:
    query = _query(state, scope)
    return (None if query is None else state.plans.get(query)) or ()


def _request_in_words(context: RenderContext) -> Cell:
    subject = context.scope.plan_subject
    request = _request(context.state, context.scope)
    name = f"Job {subject}" if subject and is_job_id(subject) else os.path.basename(subject or "")
    if not request:
        return cell(name, "bold")
    asked = request.resources
    parts = (
        name,
        gpus_in_words(asked) if asked.gpus else "no GPU",
        (asked.nodes or 1) > 1 and plural(asked.nodes or 0, "node"),
        asked.cpus_per_task and f"{plural(asked.cpus_per_task, 'CPU')} a task",
        asked.mem_bytes and memory_in_words(asked),
        format_duration(asked.time_s) if asked.time_s else "the default time",
    )
    return join(cell(part, "bold") for part in parts if isinstance(part, str))


def _heading(context: RenderContext) -> list[Cell]:
    row = _job_row(context.state, context.scope)
    notes = [note_on_job(row, context.scope.plan_options, context.state)] if row else []
    if row and row.job.user != context.state.for_user:
        notes.append(f"It is {row.job.user}'s job, planned here with your accounts and limits.")
    warnings = (line for note in notes if note for line in wrap(cell(note, "warn"), context.width))
    return [_request_in_words(context), *warnings]


def _above(rows: Sequence[PlanRow], context: RenderContext) -> list[Cell]:
    key = cell("c", "accent") + cell(" plans another job", "dim")
    request, *notes = _heading(context)
    return [spread(request, key, context.width), *notes, *_doubt_lines(rows, context.width)]


def _to_paste(label: str, options: str, width: int, tone: str = "") -> list[Cell]:
    indented = (cell("  ") + line for line in shell_lines(options, width - 2))
    return [*wrap(cell(label, tone), width), *indented]


def _is_as_submitted(row: PlanRow, context: RenderContext) -> bool:
    """Returns whether this row is how the pending job was already submitted."""
    waiting = _job_row(context.state, context.scope) if row.request.waiting_job else None
    if not waiting or context.scope.plan_options:
        return False
    job = waiting.job
    is_its_own = row.submission.reservation == job.reservation
    return is_its_own and row.partition in (job.partition or "").split(",")


def _doubt_lines(rows: Sequence[PlanRow], width: int) -> list[Cell]:
    doubts = dict.fromkeys(doubt for row in rows for doubt in row.doubts)
    notes = [cell(f"? {capitalised(doubt)}.", "warn") for doubt in doubts]
    notes += [cell(TEST_ONLY, "dim")] if PLUGIN in doubts else []
    return [line for note in notes for line in wrap(note, width)]


def _page_lines(row: PlanRow, context: RenderContext) -> list[Cell]:
    return _answer_lines(row, context) + _doubt_lines([row], context.width)


def _answer_lines(row: PlanRow, context: RenderContext) -> list[Cell]:
    width = context.width
    is_as_submitted = _is_as_submitted(row, context)
    if row.starts_now and is_as_submitted:
        return wrap(cell(FITS_AS_IT_IS, "good"), width)
    if row.starts_now:
        label = "There is room for it now with" if row.doubts else "It starts now with"
        return _to_paste(label, options_of(row), width, "good")
    lines = wrap(cell(f"{'Not now' if row.can_start else 'Never'}: {row.reason}.", "bold"), width)
    for change in row.changes:
        lines += _to_paste(f"{capitalised(change.text)}:", options_of(row, change), width, "good")
    if row.can_start and not is_as_submitted:
        lines += _to_paste("To wait:", options_of(row), width)
    return lines + (wrap(cell(ESTIMATES, "dim"), width) if row.start else [])


def _best_options(row: PlanRow) -> str:
    return options_of(row, row.changes[0] if row.changes else None)


def _preview(row: PlanRow, context: RenderContext) -> list[Cell]:
    if not row.changes and _is_as_submitted(row, context):
        return [(), cell("It waits here already.", "dim")]
    change = cell(row.changes[0].text if row.changes else "", "good")
    return [change, cell("y", "accent") + cell(" copies ", "dim") + cell(_best_options(row))]


def _printed_advice(rows: Sequence[PlanRow], context: RenderContext) -> list[Cell]:
    if not rows:
        return []
    soonest = min(rows, key=lambda row: row.rank)
    width = context.width
    lines: list[Cell] = [()]
    if soonest.can_start and _is_as_submitted(soonest, context):
        lines += wrap(cell(FITS_AS_IT_IS if soonest.starts_now else WAITS_IN_THE_BEST_PLACE), width)
    elif unknown := soonest.request.not_understood:
        note = f"A plan does not understand {' '.join(unknown)}, so it cannot say when this starts."
        lines += wrap(cell(note, "warn"), width)
    elif soonest.can_start:
        is_sure = soonest.starts_now and not soonest.doubts
        label = "To start now:" if is_sure else "To start soonest:"
        lines += _to_paste(label, options_of(soonest), width)
    changed = [row for row in rows if row.changes and not soonest.starts_now]
    if best := max(changed, key=lambda row: row.changes[0].kept, default=None):
        label = f"{capitalised(best.changes[0].text)}:"
        lines += _to_paste(label, _best_options(best), width, "good")
    if any(row.start and not row.starts_now for row in rows):
        lines += wrap(cell(ESTIMATES, "dim"), width)
    return lines + _doubt_lines(rows, width)


def _missing(state: ClusterState, scope: Scope) -> Iterator[str]:
    about = _job_scope(scope)
    query = _query(state, scope)
    if about and query is None:
        yield next(missing_jobs(state, about), "only Slurm's jobs can be planned")
    elif query is not None and state.plans.get(query) == []:
        yield "no partition that you may use has a node with such GPUs and features"


def _why_empty(state: ClusterState, scope: Scope) -> str:
    if any(each.status == "loading" for each in PLAN_VIEW.sources(state, scope).polled.values()):
        return "Reading the queue, the partitions and your limits…"
    told = next(_missing(state, scope), None)
    return (
        f"{capitalised(told)}."
        if told
        else "There is no plan without an answer from each of its sources."
    )


PLAN_VIEW: View[PlanRow] = View(
    name="plan",
    table=PLAN,
    rows=_rows,
    needs=_needs,
    config_name="plan",
    printed=Printed(
        above=lambda _, context: _heading(context),
        below=_printed_advice,
        missing=_missing,
    ),
    page=Page(
        title=lambda row: " ".join(filter(None, (row.partition, PLAN.fields["type"].text(row)))),
        lines=_page_lines,
    ),
    empty=_why_empty,
    above=_above,
    preview=_preview,
    preview_height=3,
    copy=_best_options,
    window="plan",
)
