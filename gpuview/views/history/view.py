"""Runs of jobs, and their totals."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.evidence import Part
from gpuview.analysis.verdicts.judge import parts_for
from gpuview.model import roles
from gpuview.model.job import JobRow
from gpuview.model.queue_query import QueueQuery
from gpuview.model.recording import can_read_recordings
from gpuview.model.source import Request
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables.filter import fields_of
from gpuview.text.cells import cell
from gpuview.text.charts import category
from gpuview.views.findings import kinds_asked_for
from gpuview.views.history.chart import scope_line, usage_chart, whose_and_when
from gpuview.views.history.columns import HISTORY, type_columns
from gpuview.views.jobs.columns import FINDINGS, GPU_UTIL, NOT_CHECKED, STATE
from gpuview.views.jobs.examine import best_record
from gpuview.views.jobs.page import JOB_PAGE
from gpuview.views.jobs.requests import MOST_LOGS, requests_for_many
from gpuview.views.jobs.run_columns import CAUSE, CAUSE_LINE, WASTE
from gpuview.views.jobs.states import states_in_words
from gpuview.views.jobs.use import how_to_record
from gpuview.views.jobs.verdict import run_preview
from gpuview.views.needs import ALL_NODES, Needs
from gpuview.views.other_scheduler import with_other_schedulers
from gpuview.views.view import Scope, View

_WASTE_FIELDS = frozenset(
    {*fields_of(WASTE), "wasted_pct", "gpu_coverage_pct", *fields_of([GPU_UTIL])}
)


def _for_totals(
    scheduler: str | None, state: ClusterState, scope: Scope, is_asked: bool
) -> list[Request]:
    """Returns the requests for measured GPU time and for the cluster's past size.

    Summing a whole cluster's samples is costly, so it waits until somebody asks for totals or names
    a field that needs them.
    """
    query, window, requests = scope.history, scope.history.only_window, list[Request]()
    is_named = not _WASTE_FIELDS.isdisjoint(scope.named) or scope.filter.only(*_WASTE_FIELDS)
    is_known = state.snapshots.first(roles.GPU_TIME, window).status != "loading"
    is_bounded = not query.jobs or query.start  # a job that is named is found however old it is
    if (is_asked or is_named or is_known) and is_bounded:
        requests.append(roles.GPU_TIME.request(window))
    if is_asked and query.is_of_everybody:
        requests.append(roles.CLUSTER_PAST.request(window, scheduler=scheduler))
    return requests


def _evidence_requests(state: ClusterState, scope: Scope, parts: Collection[Part]) -> list[Request]:
    """Returns the requests for evidence on the runs. Running jobs are judged in the queue."""
    runs = [row.job for row in state.runs.get(scope.history, ())]
    requests = requests_for_many(runs, state, parts, MOST_LOGS if scope.is_live else None)
    if any(not run.has_ended for run in runs):
        requests += [roles.QUEUE.request(QueueQuery(frozenset(scope.history.users))), ALL_NODES]
    return requests


def _needs(scheduler: str | None, state: ClusterState, scope: Scope, totals: bool = False) -> Needs:
    # Slurm's nodes tell the type of the GPUs of a run that did not name one.
    nodes = roles.NODES.request(scheduler=SLURM.name, once=True)
    history = roles.HISTORY.request(
        scope.history, scheduler=scheduler, once=scope.history_is_stopped
    )
    optional = _for_totals(scheduler, state, scope, totals or scope.history.part_by_part)
    if any(can_read_recordings(state.me, user) for user in scope.history.users or [state.me]):
        optional.append(roles.RECORDED_TOTALS.request(scope.history))
    unlisted = [nodes]
    kinds = kinds_asked_for(scope.filter)
    if scope.is_live and (failed := state.my_logs.failed.get(scope.history)):
        unlisted += [roles.LOG_PLACES.request(frozenset()), roles.LOG_SCANS.request(failed)]
    if kinds and not scope.is_typing:
        unlisted += _evidence_requests(state, scope, parts_for(kinds))
    return Needs(required=[history], optional=optional, unlisted=unlisted)


def runs_view(scheduler: str | None = None) -> View[JobRow]:
    """Returns the view of one scheduler's runs, or of all schedulers' runs."""
    return View(
        name="runs",
        table=HISTORY,
        rows=lambda state, scope: state.runs.get(scope.history, ()),
        needs=partial(_needs, scheduler),
        capacity=lambda state, scope: state.capacity.get(scope.history, ()),
        config_name="history",
        printed=replace(
            with_other_schedulers(scheduler),
            caption=whose_and_when,
            below=how_to_record,
            type_columns=type_columns,
        ),
        page=JOB_PAGE,
        empty="No job ran in this time. t chooses another; a shows all users.",
        row_source=lambda row: roles.HISTORY.about(row.job),
        summary=lambda rows, _: states_in_words(rows),
        above=scope_line,
        preview=run_preview,
        copy=lambda row: row.job.id,
        job=best_record,
        acts_on="job",
        window="history",
        folds_arrays=True,
    )


def causes_view(scheduler: str | None = None) -> View[JobRow]:
    """Returns the view of runs with their verdicts. It reads every log, even after exit code 0."""
    view = runs_view(scheduler)

    def needs(state: ClusterState, scope: Scope) -> Needs:
        usual = view.needs(state, scope)
        runs = [row.job for row in view.rows(state, scope) if row.job.has_ended]
        evidence = requests_for_many(runs, state, ("logs", "nodes", "gpus"), most_logs=None)
        return usual._replace(unlisted=[*usual.unlisted, *evidence])

    columns = (
        replace(column, draw=STATE.draw) if column.key == STATE.key else column
        for column in HISTORY.without(FINDINGS.key).columns
    )
    table = replace(HISTORY, columns=(*columns, CAUSE, CAUSE_LINE, FINDINGS, NOT_CHECKED))
    return replace(view, table=table, needs=needs, printed=replace(view.printed, below=None))


RUNS_VIEW = runs_view()
USAGE_VIEW = replace(
    RUNS_VIEW,
    name="usage",
    group_by="account",
    needs=partial(_needs, None, totals=True),
    above=usage_chart,
    summary=None,
    preview=None,
    legend=[(cell("■", category(0)), "the colour of a group in the chart")],
)
