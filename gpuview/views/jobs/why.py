"""`gpuview why`: the pages of the jobs and files that are named, or of my jobs that need a look."""

import math
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from gpuview.analysis.history.usage import counted_in
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.analysis.verdicts.rules.causes import file_findings
from gpuview.model import roles
from gpuview.model.curves import CurveQuery
from gpuview.model.finding import worst_trouble
from gpuview.model.job import COMPLETING, LEFT_THE_QUEUE, Job, JobKey, JobRow, Span, id_order
from gpuview.model.log import LogQuery
from gpuview.model.log_scan import ScanQuery
from gpuview.model.snapshot import Snapshot
from gpuview.model.source import Request
from gpuview.model.text import plural
from gpuview.model.units import format_size, format_time
from gpuview.schedulers.dialects import DIALECTS
from gpuview.tables.filter import Filter
from gpuview.text.cells import Cell, cell, join, plain, wrap
from gpuview.text.page import heading
from gpuview.views.findings import indented, verdict_lines
from gpuview.views.jobs import array_page
from gpuview.views.jobs.columns import ID
from gpuview.views.jobs.examine import Examined, best_record, examined, examined_by
from gpuview.views.jobs.log_lines import log_lines, progress_in_words
from gpuview.views.jobs.page import details, for_drawing, page_of
from gpuview.views.jobs.remedy import remedy_requests
from gpuview.views.jobs.requests import (
    MOST_LOGS,
    may_read_log,
    requests_for_many,
    requests_for_one,
    script_request,
)
from gpuview.views.jobs.states import states_in_words
from gpuview.views.jobs.use import how_to_record
from gpuview.views.jobs.verdict import summary, verdict_of_job
from gpuview.views.jobs.why_columns import WHY, is_file
from gpuview.views.needs import Needs
from gpuview.views.view import Printed, RenderContext, Scope, View

MOST_IN_FULL = 8  # jobs that get commands of their own
_TELLING = "user", "partition", "name", "state"  # a filter on these chooses among jobs with one id


def _matching(job_id: str, rows: Sequence[JobRow]) -> Sequence[JobRow]:
    return Filter().with_term("job", job_id).apply([ID], rows)


def _is_only_about_files(scope: Scope) -> bool:
    return bool(scope.files or scope.saved) and not scope.job_ids


def _candidates(state: ClusterState, scope: Scope) -> list[JobRow]:
    if _is_only_about_files(scope):
        return []
    since = scope.history.window(state.now).start
    queued = (row for rows in state.jobs.rows.values() for row in rows)
    left = (
        job
        for _, queue in state.schedule.queues()
        for job in queue.ended
        if (job.end or 0) >= since
    )
    if scope.job_ids:
        numbers = set(scope.history.jobs)
        queued = (row for row in queued if row.job.number in numbers or row.job.raw_id in numbers)
    else:
        users = scope.history.users
        queued = (row for row in queued if not users or row.job.user in users)
        left = (job for job in left if not users or job.user in users)
    runs = state.runs.get(scope.history, ())
    return array_page.latest_records(
        queued, [*left, *scope.remembered], runs, state, keeps_completing=bool(scope.until)
    )


def _chosen(rows: Sequence[JobRow], wanted: Filter) -> Sequence[JobRow]:
    return wanted.only(*_TELLING).apply(WHY.columns, rows)


def named_jobs(job_id: str, candidates: Sequence[JobRow], me: str, wanted: Filter) -> list[JobRow]:
    """Returns the rows with that id, of one scheduler.

    Of two schedulers' jobs, the filter's choice wins, then mine, then the one that ends last.
    """

    def rank(row: JobRow) -> tuple[bool, bool, float, int]:
        job = row.job
        end = (job.has_ended and job.end) or math.inf
        return job.user != me, job.has_ended, -end, list(DIALECTS).index(job.scheduler)

    rows = _matching(job_id, candidates)
    best = min(_chosen(rows, wanted) or rows, key=rank).job.scheduler if rows else None
    return sorted(
        (row for row in rows if row.job.scheduler == best), key=lambda row: id_order(row.job.id)
    )


def namesakes(state: ClusterState, scope: Scope) -> str | None:
    """Says which of the ids also name another scheduler's job, and how to choose that one."""
    candidates = _candidates(state, scope) if scope.job_ids else []
    remarks = []
    for job_id in scope.job_ids:
        shown = named_jobs(job_id, candidates, state.me, scope.filter)
        rows = _chosen(_matching(job_id, candidates), scope.filter)
        if other := next((x for x in rows if x.job.scheduler != shown[0].job.scheduler), None):
            job = other.job
            this, that = (DIALECTS[row.job.scheduler].title for row in (shown[0], other))
            about = f"{job.user}'s {job.name}, {job.state.lower().replace('_', ' ')}"
            remark = f"this is {this}'s job {job_id}, but {that} has one too ({about})"
            remarks.append(remark + _how_to_choose(other, shown))
    return "; ".join(remarks) or None


def _how_to_choose(other: JobRow, shown: Sequence[JobRow]) -> str:
    for name in _TELLING:
        wanted = Filter().with_term(name, *WHY.values(other, name))
        if _chosen([other], wanted) and not _chosen(shown, wanted):
            return f"; for that one, add --filter {shlex.quote(str(wanted))}"
    return ""


def jobs_in_question(
    state: ClusterState, scope: Scope, scheduler: str | None = None
) -> list[JobRow]:
    candidates = _candidates(state, scope)
    if scheduler:
        candidates = [row for row in candidates if row.job.scheduler == scheduler]
    if not scope.job_ids:
        return candidates
    named = (
        row
        for each in scope.job_ids
        for row in named_jobs(each, candidates, state.me, scope.filter)
    )
    return list({row.job.key: row for row in named}.values())


def lookup_requests(state: ClusterState, scope: Scope) -> list[Request]:
    """Returns the requests that find the jobs, in turn.

    They stop once all the named jobs are found as mine, in the queue of the first scheduler that
    this site has.
    """
    queues = [roles.QUEUE.request(scope.queue, scheduler=name) for name in DIALECTS]
    everything = [*queues, roles.HISTORY.request(scope.history)]
    if not scope.job_ids or scope.history in state.runs:
        return everything
    present = state.snapshots.of(roles.QUEUE).items()
    first = next((source.scheduler for source, x in present if x.status != "absent"), None)
    found = (row.job for row in _chosen(_candidates(state, scope), scope.filter))
    mine = (job for job in found if job.user == state.me and job.scheduler == first)
    are_found = {job.id for job in mine if job.state != COMPLETING}.issuperset(scope.job_ids)
    answers = (state.snapshots.answering([queue]).values() for queue in queues)
    answered = sum(1 for _ in takewhile(_have_answered, answers))
    return everything[: answered if are_found and answered else answered + 1]


def _have_answered(snapshots: Iterable[Snapshot[object]]) -> bool:
    return all(each.status != "loading" for each in snapshots)


def _file_scans(scope: Scope) -> list[Request]:
    queries = (ScanQuery(path, (("", LogQuery(path)),)) for path in scope.files)
    curves = frozenset(CurveQuery(path, (path,)) for path in scope.files)
    requests = [roles.LOG_SCANS.request(frozenset(queries)), roles.CURVES.request(curves)]
    return requests if scope.files else []


def _needs(state: ClusterState, scope: Scope) -> Needs:
    if _is_only_about_files(scope):
        return Needs(required=_file_scans(scope))
    rows = jobs_in_question(state, scope)
    jobs = [best_record(row, state) for row in rows]
    # An exit code speaks for all the jobs, so then all their logs are read.
    most_logs = None if scope.until in ("end", "trouble") else MOST_LOGS
    more = requests_for_many(jobs, state, most_logs=most_logs)
    if scope.job_ids and len(rows) <= MOST_IN_FULL:
        for row in rows:
            more += *requests_for_one(row, state), *remedy_requests(row, state)
    else:  # their scripts may name the logs that tell why
        failed = [job for job in jobs if job.state == "FAILED" and may_read_log(job, state)]
        more += (script_request(job, state) for job in failed[:MOST_IN_FULL])
    return Needs(required=lookup_requests(state, scope), optional=[*more, *_file_scans(scope)])


def _file_rows(state: ClusterState, scope: Scope) -> Iterator[JobRow]:
    for path in scope.files:
        logs = state.collected.ended_logs.get(path, ())
        if logs and not logs[0].error:
            placeholder = Job(path, path, "", "", LEFT_THE_QUEUE, scheduler="")
            curves = found.curves if (found := state.collected.ended_curves.get(path)) else ()
            findings = file_findings(logs, curves)
            yield JobRow(placeholder, findings=findings, not_checked=(), logs=logs, curves=curves)


def _from_saved(evidence: JobEvidence, state: ClusterState) -> Examined:
    return examined_by(evidence, counted_in(Span(0, evidence.read_at), evidence.job), state)


def _family(row: JobRow) -> JobKey:
    job = row.job
    return job.key._replace(id=job.array) if job.array and not is_file(row) else job.key


def _by_family(rows: Iterable[JobRow]) -> dict[JobKey, list[JobRow]]:
    families: dict[JobKey, list[JobRow]] = {}
    for row in rows:
        families.setdefault(_family(row), []).append(row)
    return families


def _rows(state: ClusterState, scope: Scope) -> list[JobRow]:
    """Returns the named jobs, or those in trouble: first those that still run, then the newest."""
    rows = [examined(row, state).row for row in jobs_in_question(state, scope)]
    if scope.job_ids or _is_only_about_files(scope):
        saved = (_from_saved(evidence, state).row for evidence in scope.saved)
        return [*rows, *saved, *_file_rows(state, scope)]
    rows = [row for row in rows if worst_trouble(findings_of(row))]

    def rank(row: JobRow) -> tuple[bool, bool, float]:
        is_bad = worst_trouble(findings_of(row)) == "bad"
        return row.job.has_ended, not is_bad, -(row.job.end or 0) if row.job.has_ended else 0

    return sorted(rows, key=rank)


def _file_lines(row: JobRow, context: RenderContext) -> list[Cell]:
    (log,), width = row.logs, context.width
    title = cell(os.path.basename(log.path), "bold")
    lines = wrap(
        join([title, cell(format_size(log.size_bytes)), cell(format_time(log.written_at))]), width
    )
    fine = cell("It shows no failure.", "good") if log.size_bytes else cell("It is empty.", "bold")
    lines += verdict_lines(row.findings, width) or [fine]
    if progress := progress_in_words(row):
        lines += indented(progress, width)
    return [*lines, *heading("Log", for_drawing(context).width), *log_lines(row, width)]


def _page(rows: Sequence[JobRow], tasks: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Returns the page of one job, array or file. `tasks` also has those that are not shown."""
    first, state = rows[0], context.state
    is_named = bool(context.scope.job_ids or context.scope.saved) and not context.scope.until
    if is_file(first):
        return _file_lines(first, context)
    if len(tasks) > 1:
        title = cell(f"Array {first.job.array} ", "accent") + array_page.array_summary(tasks)
        lines = [*wrap(title, context.width), *array_page.array_verdict(rows, context)]
        return lines + (array_page.task_lines(rows, for_drawing(context)) if is_named else [])
    saved = (each for each in context.scope.saved if each.job is first.job)
    found = next((_from_saved(each, state) for each in saved), None) or page_of(first, state)
    title = cell(f"Job {first.job.id} ", "accent") + summary(first.job, found.evidence.read_at)
    lines = [*wrap(title, context.width), *verdict_of_job(found, context)]
    return lines + (details(found, context) if is_named else [])


def _pages(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    everybody = _by_family(jobs_in_question(context.state, context.scope))
    lines: list[Cell] = []
    for family, shown in _by_family(rows).items():
        if shown[0].job.array:
            lines += (), *_page(shown, everybody.get(family, shown), context)
        else:  # one job may have been saved in several files
            lines += (line for row in shown for line in ((), *_page([row], [row], context)))
    return lines[1:]


def _the_others(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Counts the jobs that need no look, so that no rows is not mistaken for no jobs."""
    state, scope = context.state, context.scope
    if scope.job_ids or _is_only_about_files(scope):
        return []
    shown = {row.job.key for row in rows}
    others = [row for row in jobs_in_question(state, scope) if row.job.key not in shown]
    since = format_time(scope.history.window(state.now).start)
    if not rows and not others:
        return wrap(cell(f"No job waits, runs, or has ended since {since}."), context.width)
    counts = cell(plain(states_in_words(others)), "dim")
    lead = cell("Others: ", "dim") if rows else cell("No job needs a look: ", "good")
    lines = [(), *wrap(lead + counts, context.width)] if others else [()]
    lines += _unread_in_words(others, context)
    lines += how_to_record([row for row in others if not row.job.has_ended], context)[1:]
    lines.append(cell("gpuview why ID", "accent") + cell(" shows the whole page of a job.", "dim"))
    return lines if rows else lines[1:]


def _unread_in_words(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Says of how many of the jobs the logs or the GPUs' readings could not be judged."""
    have_run = [row for row in rows if row.job.nodes and row.job.state != "PENDING"]
    evidence = [examined(row, context.state).evidence for row in have_run]
    without_log = sum(not each.has("logs") for each in evidence)
    without_gpus = sum(
        not each.has("gpus") and each.job.usage.gpu_util_pct is None for each in evidence
    )
    counts = {"the log": without_log, "the GPUs": without_gpus}
    unread = ", ".join(f"{what} of {plural(n, 'job')}" for what, n in counts.items() if n)
    return wrap(cell(f"Not checked: {unread}.", "dim"), context.width) if unread else []


def missing(state: ClusterState, scope: Scope) -> Iterator[str]:
    for path in scope.files:
        yield from (
            f"{path}: {log.error}" for log in state.collected.ended_logs.get(path, ()) if log.error
        )
    candidates = _candidates(state, scope)
    answers = state.snapshots.answering(lookup_requests(state, scope)).values()
    is_told = any(each.status == "ok" for each in answers)
    for job_id in scope.job_ids if is_told else ():
        if not _matching(job_id, candidates):
            is_sure = not any(each.hidden or each.status == "failed" for each in answers)
            yield (
                f"there is no job {job_id}"
                if is_sure
                else f"job {job_id} is not among those that could be seen"
            )


WHY_VIEW = View(
    name="why",
    table=WHY,
    rows=_rows,
    needs=_needs,
    printed=Printed(table=_pages, below=_the_others, remarks=[namesakes], missing=missing),
)


def _lookup_needs(state: ClusterState, scope: Scope) -> Needs:
    return Needs(
        required=lookup_requests(state, scope),
        unlisted=[roles.LOG_PLACES.request(state.my_logs.paths_from_queue)],
    )


# Finds the jobs, and judges none.
LOOKUP_VIEW = View(name="jobs", table=WHY, rows=jobs_in_question, needs=_lookup_needs)
