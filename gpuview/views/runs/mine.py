"""`mine`: my jobs that wait, run or have lately ended, with their results and verdicts."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from gpuview.analysis.state import ClusterState, JoinStep
from gpuview.analysis.sweeps import as_sweep, sweeps_among
from gpuview.analysis.verdicts.evidence import Part
from gpuview.model import roles
from gpuview.model.finding import worst_trouble
from gpuview.model.history_query import ACCOUNTING_LAG_S, HistoryQuery
from gpuview.model.job import FAILED_STATES, JobRow, id_order
from gpuview.model.queue_query import QueueQuery
from gpuview.model.units import DAY, MINUTE
from gpuview.text.cells import Cell, cell, join, whole_items, width_of, wrap
from gpuview.views.findings import verdict
from gpuview.views.jobs.array_page import latest_records
from gpuview.views.jobs.examine import best_record, examined
from gpuview.views.jobs.page import JOB_PAGE
from gpuview.views.jobs.requests import requests_for_many
from gpuview.views.jobs.states import job_trouble, states_in_words
from gpuview.views.jobs.verdict import job_preview, run_preview
from gpuview.views.needs import Needs
from gpuview.views.nodes.free import FREE_VIEW, free_by_type
from gpuview.views.nodes.type_columns import range_of_times
from gpuview.views.runs.columns import MINE
from gpuview.views.view import Printed, RenderContext, Scope, View

MOST_LOGS = 2000
SHOWN_BY_ID = 12  # a larger sweep is put in the order of its results
_PARTS: tuple[Part, ...] = "logs", "curves", "gpus"


T = TypeVar("T")

# A view is asked for its rows and its needs far more often than they change. They depend on its
# scope, which the join does not know, so their steps are kept here.
_steps: dict[Hashable, JoinStep] = {}


def _step(key: Hashable, inputs: tuple[object, ...], build: Callable[[], T]) -> T:
    """Returns the step's last result, unless its inputs have changed."""
    step = _steps.get(key)
    result = step.result if step and step.inputs == inputs else build()
    _steps[key] = JoinStep(inputs, result)
    return result


def whose(state: ClusterState, scope: Scope) -> tuple[str, ...]:
    return scope.history.users if scope.filter.wanted("user") else (state.me,)


def _histories(scheduler: str, state: ClusterState, scope: Scope) -> list[HistoryQuery]:
    """Returns the queries for the users' runs, the one with the newest runs first.

    The last day is read once. What came after is read again when a job is submitted or ends.
    """
    day = HistoryQuery(users=whose(state, scope) or (state.me,), length_s=DAY)
    answers = state.snapshots.answering([roles.HISTORY.request(day, scheduler=scheduler)])
    read_at = min((each.taken_at or state.now for each in answers.values()), default=state.now)
    if not scope.is_live or state.now - read_at < ACCOUNTING_LAG_S:
        return [day]
    queues = (queue for name, queue in state.schedule.queues() if name == scheduler)
    jobs = [job for queue in queues for job in queue.ended if job.user in day.users]
    jobs += (row.job for row in _queued(scheduler, state, day.users))
    since, recorded_to = read_at - ACCOUNTING_LAG_S, state.now - ACCOUNTING_LAG_S

    def latest(times: Iterable[float | None]) -> float:
        return max((time for time in times if time and since < time <= recorded_to), default=0)

    submitted = latest(job.submit for job in jobs)
    ended = latest(job.end for job in jobs if job.has_ended) // MINUTE
    return [day._replace(start=since, revision=(submitted, ended)), day]


def _queued(scheduler: str, state: ClusterState, users: Sequence[str]) -> list[JobRow]:
    rows = state.jobs.rows.get(scheduler, ())
    return _step(
        ("queued", scheduler), (rows, users), lambda: [x for x in rows if x.job.user in users]
    )


def _judged_rows(
    scheduler: str, state: ClusterState, histories: Sequence[HistoryQuery]
) -> list[JobRow]:
    """Returns each of the users' jobs once, as the join has judged it."""
    users = histories[0].users
    queues = (queue for name, queue in state.schedule.queues() if name == scheduler)
    by_run: dict[Hashable, JobRow] = {}
    for row in (row for history in histories for row in state.runs.get(history, ())):
        by_run.setdefault(row.job.run_key, row)
    runs = [row for row in by_run.values() if row.job.scheduler == scheduler]
    queued = _queued(scheduler, state, users)
    left = (job for queue in queues for job in queue.ended if job.user in users)
    judged = {row.job.run_key: row for row in runs if row.job.has_ended}
    found = []
    for row in latest_records(queued, left, runs, state):
        if row.job.has_ended:
            known = judged.get(row.job.run_key, row)
            row = known if known.logs else examined(row, state).row
        found.append(row)
    lines = {row.job.number: row.job.submit_line for row in runs if row.job.submit_line}
    return [
        row._replace(job=row.job._replace(submit_line=lines.get(row.job.number))) for row in found
    ]


def _in_order(sweep: list[JobRow]) -> list[JobRow]:
    def by_result(row: JobRow) -> tuple[bool, bool, float]:
        place = row.sweep.place if row.sweep else None
        return place != 1, not job_trouble(row), place or len(sweep)

    by_id = sorted(sweep, key=lambda row: id_order(row.job.id))
    return by_id if len(sweep) <= SHOWN_BY_ID else sorted(by_id, key=by_result)


def _newest_first(sweep: Sequence[JobRow]) -> tuple[int, float]:
    """Puts what runs first, then what waits, and then what has ended."""
    jobs = [row.job for row in sweep]
    stage = min(2 if job.has_ended else job.state == "PENDING" for job in jobs)
    return stage, -max((job.end if stage == 2 else job.submit) or 0 for job in jobs)


def _inputs_of_rows(
    state: ClusterState, scope: Scope, histories: Sequence[HistoryQuery]
) -> tuple[object, ...]:
    return state.jobs, *map(state.runs.get, histories), state.collected.of_ended_runs, scope


def mine_view(scheduler: str) -> View[JobRow]:
    def rows(state: ClusterState, scope: Scope) -> list[JobRow]:
        histories = _histories(scheduler, state, scope)

        def work_out() -> list[JobRow]:
            groups = sweeps_among(_judged_rows(scheduler, state, histories))
            sweeps = (_in_order(as_sweep(group, scope.metric)) for group in groups)
            found = [row for sweep in sorted(sweeps, key=_newest_first) for row in sweep]
            return [row._replace(metric=scope.metric) for row in found] if scope.metric else found

        return _step(("rows", scheduler), _inputs_of_rows(state, scope, histories), work_out)

    def needs(state: ClusterState, scope: Scope) -> Needs:
        *later, history = _histories(scheduler, state, scope)
        shown = rows(state, scope)
        evidence = _step(
            ("requests", scheduler),
            (
                _inputs_of_rows(state, scope, [*later, history]),
                state.collected.running_logs,
                state.my_logs.paths_from_queue,
                state.gpu_pids,
            ),
            lambda: requests_for_many(
                [row.job for row in shown], state, _PARTS, MOST_LOGS, wholes=0
            ),
        )
        queue = roles.QUEUE.request(QueueQuery(frozenset(history.users)), scheduler=scheduler)
        past = roles.HISTORY.request(history, scheduler=scheduler)
        free = FREE_VIEW.needs(state, _unfiltered(scope)).requests
        # My own jobs show first, since everybody's take much longer on a large cluster.
        has_mine = any(x.status != "loading" for x in state.snapshots.answering([queue]).values())
        since = (roles.HISTORY.request(each, scheduler=scheduler) for each in later)
        unlisted = [*since, *evidence, *free * has_mine]
        return Needs(required=[queue], optional=[past], unlisted=unlisted)

    return View(
        name="mine",
        table=MINE,
        rows=rows,
        needs=needs,
        config_name="mine",
        printed=Printed(
            above=_free_for_me,
            below=lambda rows, context: [] if rows else wrap(cell(_NO_JOBS), context.width),
            alarming=lambda row: bool(worst_trouble(row.findings)),
        ),
        page=replace(JOB_PAGE, follow=None),
        is_wide=True,
        empty=f"{_NO_JOBS} 1 shows where GPUs are free, and v the whole queue.",
        summary=_summary,
        above=_free_for_me,
        preview=_preview,
        preview_height=2,
        copy=lambda row: row.job.id,
        job=best_record,
        acts_on="job",
        window="metric",
    )


_NO_JOBS = "No job of yours waits, runs, or has ended in the last 24 hours."


def _summary(rows: Sequence[JobRow], _context: RenderContext) -> Cell:
    """Counts the jobs by state, but all that have ended without a failure as one."""
    over = [row for row in rows if row.job.has_ended and row.job.state not in FAILED_STATES]
    ended = {row.job.key for row in over}
    others = states_in_words([row for row in rows if row.job.key not in ended])
    return join([others, cell(f"{len(over):,} ended" if over else "", "dim")])


def _unfiltered(scope: Scope) -> Scope:
    return Scope(is_live=scope.is_live)


def _free_for_me(_rows: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    state = context.state
    totals = _step(
        "totals",
        (state.nodes, state.waiting),
        lambda: free_by_type(state, _unfiltered(context.scope)),
    )
    known = [each for each in totals if each.available is not None]
    offered = [each for each in known if each.available]
    may_be_fewer = any(each.shared or each.doubts for each in offered)
    lead = cell("Free for you, at most: " if may_be_fewer else "Free for you: ", "dim")
    counts = [
        cell(f"{each.available} {each.type}".replace("unknown", "of no type"), "good")
        for each in offered
    ]
    with_times = join(
        count + cell(" for ") + range_of_times(each) if _is_bounded(each.available_for_s) else count
        for count, each in zip(counts, offered, strict=True)
    )
    room = context.width - width_of(lead)
    offers = with_times if width_of(with_times) <= room else whole_items(counts, room)
    nothing = cell("no GPU now" if known else "not known", "dim")
    return [lead + (offers or nothing)] if totals else []


def _is_bounded(seconds: float | None) -> bool:
    return seconds is not None and seconds < 365 * DAY


def _preview(row: JobRow, context: RenderContext) -> list[Cell]:
    if row.findings and worst_trouble(row.findings):
        first = join([verdict(row.findings[0]), cell("".join(row.findings[0].evidence[:1]))], " ")
    else:
        first = (run_preview if row.job.has_ended else job_preview)(row, context)[0]
    if not (row.sweep and row.curves):
        return [first]
    _, _, metric, step, place = row.sweep
    ranked = f"#{place} by {metric} at step {step or 0:,.10g}" if place else ""
    keys = cell("⏎", "accent") + cell(" the sweep's curves", "dim")
    choose = cell("c", "accent") + cell(" another metric", "dim")
    return [first, whole_items([cell(ranked), keys, choose], context.width)]
