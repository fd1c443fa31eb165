"""`gpuview metrics`: the curves of the jobs and files that are named."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model.curves import Curve, named
from gpuview.model.job import JobRow
from gpuview.model.units import format_figure
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, wrap
from gpuview.views.curves import (
    Drawing,
    metric_names,
    one_curve,
    other_metrics,
    over_each_other,
    shown_metric,
    side_by_side,
)
from gpuview.views.findings import verdict_lines
from gpuview.views.jobs.page import for_drawing
from gpuview.views.jobs.verdict import summary
from gpuview.views.jobs.why import namesakes
from gpuview.views.jobs.why_columns import is_file
from gpuview.views.runs.named_runs import MOST_RUNS, named_runs, needs_of_named_runs, not_found
from gpuview.views.view import Printed, RenderContext, Scope, View

PRINTED_CURVES = 4
PRINTED_HEIGHT = 8
NO_CURVES = "No metric was found in its logs, nor in a file of TensorBoard, wandb or Lightning."
_LEARNING = ("diverged", "plateau", "nan-loss", "slowed")


class Point(NamedTuple):
    id: str
    curve: Curve
    at: int


_NUMBER = column_types.AMOUNT._replace(format=format_figure)
POINTS = Table(
    "point",
    (
        Column[Point](
            "id", "Job", "The job, or the file", lambda x: x.id, column_types.TEXT, ALWAYS
        ),
        Column[Point]("name", "Metric", "The metric", lambda x: x.curve.name, priority=ALWAYS),
        Column[Point](
            "step",
            "Step",
            "The step, or where there is none the epoch or the number of the report",
            lambda x: int(step) if (step := x.curve.steps[x.at]) == int(step) else step,
            column_types.COUNT,
            ALWAYS,
        ),
        Column[Point](
            "time",
            "Time",
            "When it was reported, if that is known",
            lambda x: x.curve.times[x.at] if x.curve.times else None,
            column_types.TIME,
            ALWAYS,
        ),
        Column[Point](
            "value", "Value", "Unknown for a NaN", lambda x: x.curve.values[x.at], _NUMBER, ALWAYS
        ),
        Column[Point](
            "origin",
            "From",
            "log, tensorboard, wandb or csv",
            lambda x: x.curve.origin,
            priority=ALWAYS,
        ),
    ),
    key=lambda point: (point.id, point.curve.name, point.at),
)


def _points(state: ClusterState, scope: Scope) -> list[Point]:
    return [
        Point(run.job.id, curve, at)
        for run in named_runs(state, scope)
        for curve in run.curves
        if scope.metric in (None, curve.name)
        for at in range(len(curve.steps))
    ]


def curve_lines(runs: Sequence[JobRow], drawing: Drawing, context: RenderContext) -> list[Cell]:
    """Draws one run's curves, or one metric of several runs, in the context's room."""
    width, height, is_live = context.width, context.height, context.scope.is_live
    if not any(run.curves for run in runs):
        return wrap(cell(NO_CURVES), width)
    metric = shown_metric(runs, drawing.metric)
    how = "c" if is_live else "--metric"
    if len(runs) > 1:
        below = other_metrics(runs, metric, how, width)
        return over_each_other(runs, width, height - len(below), drawing) + below
    (run,) = runs
    above = verdict_lines([each for each in run.findings if each.kind in _LEARNING], width)
    if not is_live and not drawing.metric:
        shown = [each for each in run.curves if len(set(each.values)) > 1] or run.curves
        rest = run._replace(curves=tuple(x for x in run.curves if x not in shown[:PRINTED_CURVES]))
        drawn = side_by_side(shown[:PRINTED_CURVES], width, PRINTED_HEIGHT, drawing)
        return above + drawn + other_metrics([rest], None, how, width)
    below = other_metrics(runs, metric, how, width)
    curve = named(run.curves, metric) or run.curves[0]
    return above + one_curve(curve, width, max(4, height - len(above + below) - 2), drawing) + below


def _printed(_points: Sequence[Point], context: RenderContext) -> list[Cell]:
    state, scope = context.state, context.scope
    if not (runs := named_runs(state, scope)):
        return []
    job = runs[0].job
    title = cell(f"{len(runs)} runs", "accent")
    if len(runs) == 1:
        named_job = cell(f"Job {job.id} ", "accent") + summary(job, state.now)
        title = cell(os.path.basename(job.id), "bold") if is_file(runs[0]) else named_job
    drawing = Drawing(scope.metric, scope.is_over_time)
    return [*wrap(title, context.width), *curve_lines(runs, drawing, for_drawing(context))]


def _remark(state: ClusterState, scope: Scope) -> str | None:
    runs = named_runs(state, scope)
    if scope.metric and scope.metric not in (names := metric_names(runs)):
        return f"there is no metric '{scope.metric}'. There are: {', '.join(names) or 'none'}"
    if len(runs) - len(scope.files) >= MOST_RUNS:
        return f"only the first {MOST_RUNS} runs were read"
    answers = (*state.collected.ended_curves.values(), *state.collected.running_curves.values())
    return next((text for each in answers if each.curves for text in each.problems), None)


METRICS_VIEW = View(
    name="metrics",
    table=POINTS,
    rows=_points,
    needs=lambda state, scope: needs_of_named_runs(state, scope, "whole"),
    printed=Printed(table=_printed, missing=not_found, remarks=[namesakes, _remark]),
)
