"""Runs of jobs, and their totals."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis import usage
from gpuview.analysis.post_mortem import ending
from gpuview.model.history import HistoryQuery
from gpuview.model.job import Job, Span
from gpuview.model.text import plural
from gpuview.model.units import format_amount, format_time, known_total
from gpuview.model.world import World
from gpuview.tables.history import HISTORY
from gpuview.text.cells import Cell, cell, fit, join, legend, spread
from gpuview.text.charts import category, stacked_graph
from gpuview.ui.views.jobs import all_states_in_words, states_in_words
from gpuview.ui.views.post_mortem import best_record, post_mortem, post_mortem_needs
from gpuview.ui.views.view import Scene, View

WIDEST_DAY = 24


def _loaded(world: World) -> tuple[HistoryQuery, Span] | None:
    for snapshot in (world.slurm_history, world.sge_history):
        if snapshot.data and isinstance(snapshot.request, HistoryQuery):
            return snapshot.request, snapshot.data.window
    return None


def _scope(runs: Sequence[Job], scene: Scene) -> list[Cell]:
    if not (loaded := _loaded(scene.world)):
        return [()]
    request, window = loaded
    whose = ", ".join(request.users) or "all users"
    when = (
        f"{format_time(window.start)} to {format_time(window.end)}" if window.start else "any time"
    )
    hours = known_total(map(usage.gpu_hours, runs))
    total = () if hours is None else cell(format_amount(hours), "bold") + cell(" GPU-hours", "dim")
    return [spread(join([cell(whose, "bold"), cell(when)]), total, scene.width)]


def _chart(runs: Sequence[Job], scene: Scene) -> list[Cell]:
    """GPU-hours a day. Where the days outnumber the columns, a column is the mean of several."""
    loaded = _loaded(scene.world)
    daily = usage.daily_gpu_hours(runs, loaded[1]) if loaded and scene.height >= 16 else {}
    if not daily:
        return _scope(runs, scene)
    days, types = list(daily), sorted({kind for hours in daily.values() for kind in hours})
    together = math.ceil(len(days) / scene.width)
    spans = [days[at : at + together] for at in range(0, len(days), together)]
    bars = [
        [sum(daily[day].get(kind, 0) for day in span) / len(span) for kind in types]
        for span in spans
    ]
    if not scene.colour:  # nothing would tell the types apart
        bars, types = [[sum(bar)] for bar in bars], []
    top, each = max(map(sum, bars)), min(WIDEST_DAY, scene.width // len(bars))
    gap = " " * (each > 1)
    graph = [
        tuple(
            span for block, tone in line for span in ((block * (each - len(gap)), tone), (gap, ""))
        )
        for line in stacked_graph(bars, top, scene.height // 4)
    ]
    every = math.ceil(7 / each)
    dates = "".join(f"{span[0]:%b %d}".ljust(every * each) for span in spans[::every])
    if len(dates.rstrip()) > scene.width:
        dates = dates[: -every * each]
    key = legend((cell("■", category(at)), kind) for at, kind in enumerate(types))
    title = cell("GPU-hours a day", "head") + cell(f", up to {format_amount(top)}", "dim")
    return [
        *_scope(runs, scene),
        spread(title, key, scene.width),
        *graph,
        fit(cell(dates.rstrip(), "dim"), scene.width),
        (),
    ]


def _preview(run: Job, _scene: Scene) -> list[Cell]:
    if run.members:
        return [cell(f"Array of {plural(run.tasks, 'task')}: ") + states_in_words(run.members)]
    return [cell(ending(run))]


RUNS = View(
    "runs",
    HISTORY,
    empty="No job ran in this time. t chooses another; a shows all users.",
    label=lambda run: f"Job {run.id}",
    copy=lambda run: run.id,
    details=post_mortem,
    details_need=post_mortem_needs,
    summary=lambda runs, _: all_states_in_words(runs),
    above=_scope,
    preview=_preview,
    job=best_record,
    window="history",
    folds_arrays=True,
)
USAGE = replace(RUNS, name="usage", by="account", above=_chart, summary=None, preview=None)
