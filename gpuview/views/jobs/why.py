"""`gpuview why`: the pages of the jobs and files that are named, or of my jobs that need a look."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import file_findings, findings_of
from gpuview.model import roles
from gpuview.model.finding import worst_trouble
from gpuview.model.job import LEFT_THE_QUEUE, Job, JobKey, JobRow, id_order
from gpuview.model.log import LogQuery
from gpuview.model.log_scan import ScanQuery
from gpuview.model.snapshot import Snapshot
from gpuview.model.source import Request
from gpuview.model.units import format_size, format_time
from gpuview.schedulers.dialects import DIALECTS
from gpuview.tables.filter import Filter
from gpuview.text.cells import Cell, cell, join, plain, wrap
from gpuview.text.page import heading
from gpuview.views.findings import indented, verdict_lines
from gpuview.views.jobs import array_page
from gpuview.views.jobs.columns import ID
from gpuview.views.jobs.examine import (
    MOST_LOGS,
    best_record,
    common_requests,
    examined,
    own_requests,
)
from gpuview.views.jobs.log_lines import log_lines, progress_in_words
from gpuview.views.jobs.page import details, for_drawing
from gpuview.views.jobs.remedy import remedy_requests
from gpuview.views.jobs.states import states_in_words
from gpuview.views.jobs.use import how_to_record, use_requests
from gpuview.views.jobs.verdict import summary, verdict_of_job
from gpuview.views.jobs.why_columns import WHY, is_file
from gpuview.views.needs import Needs
from gpuview.views.view import Printed, RenderContext, Scope, View

MOST_IN_FULL = 8  # jobs that get commands of their own


def _matching(job_id: str, rows: Sequence[JobRow]) -> Sequence[JobRow]:
    return Filter().with_term("job", job_id).apply([ID], rows)


def _candidates(state: ClusterState, scope: Scope) -> list[JobRow]:
    if scope.files and not scope.job_ids:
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
    return array_page.latest_records(queued, [*left, *scope.remembered], runs, state)


def named_jobs(job_id: str, candidates: Sequence[JobRow], me: str) -> list[JobRow]:
    """Where two schedulers have the id: mine, then one that has not ended, then the first's."""

    def rank(row: JobRow) -> tuple[bool, bool, int]:
        return row.job.user != me, row.job.has_ended, list(DIALECTS).index(row.job.scheduler)

    rows = _matching(job_id, candidates)
    best = min(rows, key=rank).job.scheduler if rows else None
    return sorted(
        (row for row in rows if row.job.scheduler == best), key=lambda row: id_order(row.job.id)
    )


def jobs_in_question(state: ClusterState, scope: Scope) -> list[JobRow]:
    candidates = _candidates(state, scope)
    if not scope.job_ids:
        return candidates
    named = (row for each in scope.job_ids for row in named_jobs(each, candidates, state.me))
    return list({row.job.key: row for row in named}.values())


def lookup_requests(state: ClusterState, scope: Scope) -> list[Request]:
    """For jobs that are named, sources are asked in turn, until all are found to be mine."""
    queues = [roles.QUEUE.request(scope.queue, scheduler=name) for name in DIALECTS]
    everything = [*queues, roles.HISTORY.request(scope.history)]
    if not scope.job_ids or scope.history in state.runs:
        return everything
    mine = (row.job for row in _candidates(state, scope) if row.job.user == state.me)
    are_found = {job.id for job in mine}.issuperset(scope.job_ids)
    answers = (state.snapshots.answering([queue]).values() for queue in queues)
    answered = sum(1 for _ in takewhile(_have_answered, answers))
    return everything[: answered if are_found and answered else answered + 1]


def _have_answered(snapshots: Iterable[Snapshot[object]]) -> bool:
    return all(each.status != "loading" for each in snapshots)


def _file_scans(scope: Scope) -> list[Request]:
    queries = (ScanQuery(path, (("", LogQuery(path)),)) for path in scope.files)
    return [roles.LOG_SCANS.request(frozenset(queries))] if scope.files else []


def _needs(state: ClusterState, scope: Scope) -> Needs:
    if scope.files and not scope.job_ids:
        return Needs(required=_file_scans(scope))
    rows = jobs_in_question(state, scope)
    jobs = [best_record(row, state) for row in rows]
    # An exit code speaks for all the jobs, so then all their logs are read.
    more = common_requests(jobs, state, None if scope.until in ("end", "trouble") else MOST_LOGS)
    if scope.job_ids and len(rows) <= MOST_IN_FULL:
        more += (
            request
            for row in rows
            for request in (*own_requests(row, state), *remedy_requests(row, state))
        )
    else:
        telling = [row.job for row in rows if row.job.state in ("RUNNING", "FAILED", "TIMEOUT")]
        more += (each for job in telling[:MOST_IN_FULL] for each in use_requests(job, state))
    return Needs(required=lookup_requests(state, scope), optional=[*more, *_file_scans(scope)])


def _file_rows(state: ClusterState, scope: Scope) -> Iterator[JobRow]:
    for path in scope.files:
        logs = state.evidence.ended_logs.get(path, ())
        if logs and not logs[0].error:
            placeholder = Job(path, path, "", "", LEFT_THE_QUEUE, scheduler="")
            yield JobRow(placeholder, findings=file_findings(logs), logs=logs)


def _family(row: JobRow) -> JobKey:
    job = row.job
    return job.key._replace(id=job.array) if job.array and not is_file(row) else job.key


def _by_family(rows: Iterable[JobRow]) -> dict[JobKey, list[JobRow]]:
    families: dict[JobKey, list[JobRow]] = {}
    for row in rows:
        families.setdefault(_family(row), []).append(row)
    return families


def _rows(state: ClusterState, scope: Scope) -> list[JobRow]:
    """Unless they are named, those that can still be helped come first, and then the newest."""
    rows = [examined(row, state).row for row in jobs_in_question(state, scope)]
    if scope.job_ids or scope.files:
        return [*rows, *_file_rows(state, scope)]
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
    """Of one job, one array's tasks, or one file. `tasks` has also those that are not shown."""
    first, state = rows[0], context.state
    is_named = bool(context.scope.job_ids) and not context.scope.until
    if is_file(first):
        return _file_lines(first, context)
    if len(tasks) > 1:
        title = cell(f"Array {first.job.array} ", "accent") + array_page.array_summary(tasks)
        lines = [*wrap(title, context.width), *array_page.array_verdict(rows, context)]
        return lines + (array_page.task_lines(rows, for_drawing(context)) if is_named else [])
    title = cell(f"Job {first.job.id} ", "accent") + summary(first.job, state)
    lines = [*wrap(title, context.width), *verdict_of_job(first, context)]
    return lines + (details(examined(first, state), context) if is_named else [])


def _pages(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    everybody = _by_family(jobs_in_question(context.state, context.scope))
    lines: list[Cell] = []
    for family, shown in _by_family(rows).items():
        lines += (), *_page(shown, everybody.get(family, ()), context)
    return lines[1:]


def _the_others(rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """So that no rows is not mistaken for no jobs."""
    state, scope = context.state, context.scope
    if scope.job_ids or scope.files:
        return []
    shown = {row.job.key for row in rows}
    others = [row for row in jobs_in_question(state, scope) if row.job.key not in shown]
    since = format_time(scope.history.window(state.now).start)
    if not rows and not others:
        return wrap(cell(f"No job waits, runs, or has ended since {since}."), context.width)
    counts = cell(plain(states_in_words(others)), "dim")
    lead = cell("Others: ", "dim") if rows else cell("No job needs a look: ", "good")
    lines = [(), *wrap(lead + counts, context.width)] if others else [()]
    lines += how_to_record([row for row in others if not row.job.has_ended], context)[1:]
    lines.append(cell("gpuview why ID", "accent") + cell(" shows the whole page of a job.", "dim"))
    return lines if rows else lines[1:]


def missing(state: ClusterState, scope: Scope) -> Iterator[str]:
    for path in scope.files:
        yield from (
            f"{path}: {log.error}" for log in state.evidence.ended_logs.get(path, ()) if log.error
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
    printed=Printed(table=_pages, below=_the_others, missing=missing),
)


def _lookup_needs(state: ClusterState, scope: Scope) -> Needs:
    return Needs(
        required=lookup_requests(state, scope),
        unlisted=[roles.LOG_PLACES.request(state.my_logs.paths_from_queue)],
    )


# Finds the jobs, and judges none.
LOOKUP_VIEW = View(name="jobs", table=WHY, rows=jobs_in_question, needs=_lookup_needs)
