"""Runs of jobs, and their totals."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gpuview.analysis import usage
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import JobRow, Span
from gpuview.model.units import format_amount, format_time, known_total
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.text.cells import Cell, cell, fit, join, legend, spread
from gpuview.text.charts import category, stacked_graph
from gpuview.views.history.columns import HISTORY
from gpuview.views.jobs.columns import STATE
from gpuview.views.jobs.examine import best_record, log_request
from gpuview.views.jobs.page import JOB_PAGE
from gpuview.views.jobs.run_columns import CAUSE, CAUSE_LINE
from gpuview.views.jobs.states import states_in_words
from gpuview.views.jobs.use import how_to_record
from gpuview.views.jobs.verdict import run_preview
from gpuview.views.needs import Needs
from gpuview.views.other_scheduler import with_other_schedulers
from gpuview.views.view import RenderContext, Scope, View

WIDEST_DAY = 24


def _needs(scheduler: str | None, state: ClusterState, scope: Scope) -> Needs:
    # Slurm's nodes tell the type of the GPUs of a run that did not name one.
    nodes = roles.NODES.request(scheduler=SLURM.name, once=True)
    history = roles.HISTORY.request(
        scope.history, scheduler=scheduler, once=scope.history_is_stopped
    )
    has_mine = state.me in (scope.history.users or [state.me]) and not scope.history.part_by_part
    recordings = [roles.RECORDED_TOTALS.request(scope.history)] if has_mine else []
    unlisted = [nodes]
    if (scope.is_live or scope.filter.only("finding", "findings")) and (
        failed := state.my_logs.failed.get(scope.history)
    ):
        unlisted += [roles.LOG_PLACES.request(frozenset()), roles.LOG_SCANS.request(failed)]
    return Needs(required=[history], optional=recordings, unlisted=unlisted)


def _loaded_window(context: RenderContext) -> Span | None:
    snapshots = context.state.snapshots.of(roles.HISTORY, context.scope.history).values()
    return next((snapshot.data.window for snapshot in snapshots if snapshot.data), None)


def _scope(runs: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    if not (window := _loaded_window(context)):
        return [()]
    whose = ", ".join(context.scope.history.users) or "all users"
    if any(
        each.hidden
        for each in context.state.snapshots.of(roles.HISTORY, context.scope.history).values()
    ):
        whose = "only the runs that you may see"
    when = (
        f"{format_time(window.start)} to {format_time(window.end)}" if window.start else "any time"
    )
    hours = known_total(map(usage.gpu_hours, runs))
    total = () if hours is None else cell(format_amount(hours), "bold") + cell(" GPU-hours", "dim")
    return [spread(join([cell(whose, "bold"), cell(when)]), total, context.width)]


def _chart(runs: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """GPU-hours a day. Where the days outnumber the columns, a column is the mean of several."""
    window = _loaded_window(context)
    daily = usage.daily_gpu_hours(runs, window) if window and context.height >= 16 else {}
    if not daily:
        return _scope(runs, context)
    days, types = list(daily), sorted({gpu_type for hours in daily.values() for gpu_type in hours})
    together = math.ceil(len(days) / context.width)
    spans = [days[at : at + together] for at in range(0, len(days), together)]
    bars = [
        [sum(daily[day].get(gpu_type, 0) for day in span) / len(span) for gpu_type in types]
        for span in spans
    ]
    if not context.colour:  # nothing would tell the types apart
        bars, types = [[sum(bar)] for bar in bars], []
    top, each = max(map(sum, bars)), min(WIDEST_DAY, context.width // len(bars))
    gap = " " if each > 1 else ""
    graph = [
        tuple(
            span for block, tone in line for span in ((block * (each - len(gap)), tone), (gap, ""))
        )
        for line in stacked_graph(bars, top, context.height // 4)
    ]
    every = math.ceil(7 / each)
    dates = "".join(f"{span[0]:%b %d}".ljust(every * each) for span in spans[::every])
    if len(dates.rstrip()) > context.width:
        dates = dates[: -every * each]
    key = legend((cell("■", category(at)), gpu_type) for at, gpu_type in enumerate(types))
    title = cell("GPU-hours a day", "head") + cell(f", up to {format_amount(top)}", "dim")
    return [
        *_scope(runs, context),
        spread(title, key, context.width),
        *graph,
        fit(cell(dates.rstrip(), "dim"), context.width),
        (),
    ]


def runs_view(scheduler: str | None = None) -> View[JobRow]:
    """Of one scheduler, or of all."""
    return View(
        name="runs",
        table=HISTORY,
        rows=lambda state, scope: state.runs.get(scope.history, ()),
        needs=partial(_needs, scheduler),
        config_name="history",
        printed=replace(with_other_schedulers(scheduler), below=how_to_record),
        page=JOB_PAGE,
        empty="No job ran in this time. t chooses another; a shows all users.",
        row_source=lambda row: roles.HISTORY.about(row.job),
        summary=lambda rows, _: states_in_words(rows),
        above=_scope,
        preview=run_preview,
        copy=lambda row: row.job.id,
        job=best_record,
        acts_on="job",
        window="history",
        folds_arrays=True,
    )


def causes_view(scheduler: str | None = None) -> View[JobRow]:
    """Reads the log of every run, since one that exits with 0 may have failed too."""
    view = runs_view(scheduler)

    def needs(state: ClusterState, scope: Scope) -> Needs:
        places = roles.LOG_PLACES.request(frozenset())
        runs = [row.job for row in view.rows(state, scope) if row.job.has_ended]
        usual = view.needs(state, scope)
        return usual._replace(
            unlisted=[*usual.unlisted, places, *log_request(runs, state, most=None)]
        )

    columns = (replace(c, draw=STATE.draw) if c.key == STATE.key else c for c in HISTORY.columns)
    table = replace(HISTORY, columns=(*columns, CAUSE, CAUSE_LINE))
    return replace(view, table=table, needs=needs, printed=replace(view.printed, below=None))


RUNS_VIEW = runs_view()
USAGE_VIEW = replace(
    RUNS_VIEW,
    name="usage",
    group_by="account",
    above=_chart,
    summary=None,
    preview=None,
    legend=[(cell("■", category(0)), "the colour of a type of GPU in the chart")],
)
