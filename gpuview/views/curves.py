"""Draws the curves of one run, or of several over each other."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.sweeps import as_sweep, ranking_metric
from gpuview.model.curves import SPEED, Curve, named
from gpuview.model.job import JobRow
from gpuview.model.units import format_figure
from gpuview.text.cells import Cell, cell, fit, join, spread, whole_items, wrap
from gpuview.text.charts import category
from gpuview.text.page import in_columns
from gpuview.text.plots import RESTART, Line, plot, suits_logarithm
from gpuview.views.findings import badge

COLOURS = 6  # further runs are drawn dimly, behind those
MOST_DRAWN = 40
NARROWEST = 48


class Drawing(NamedTuple):
    """How the user wants the curves drawn."""

    metric: str | None = None
    is_over_time: bool = False
    is_logarithmic: bool | None = None  # None: where it suits


def figure(value: float | None) -> str:
    return "NaN" if value is None else format_figure(value)


def metric_names(runs: Sequence[JobRow]) -> list[str]:
    """Returns the runs' metrics, those that most runs have first, and else the most telling."""
    return [name for name, _ in Counter(c.name for run in runs for c in run.curves).most_common()]


def shown_metric(runs: Sequence[JobRow], chosen: str | None) -> str | None:
    ranking = ranking_metric(runs, chosen) if chosen or len(runs) > 1 else None
    return ranking or next(iter(metric_names(runs)), None)


def has_times(runs: Sequence[JobRow], metric: str | None) -> bool:
    return all(curve.times for run in runs if (curve := named(run.curves, metric)))


def _has_diverged(run: JobRow) -> bool:
    return any(finding.kind in ("diverged", "nan-loss") for finding in run.findings)


def _line(curve: Curve, tone: str, is_over_time: bool, sets_scale: bool = True) -> Line:
    xs = curve.times if is_over_time else curve.steps
    return Line(xs, curve.values, tone, curve.restarts, sets_scale)


def _is_logarithmic(lines: Sequence[Line], drawing: Drawing) -> bool:
    return suits_logarithm(lines) if drawing.is_logarithmic is None else drawing.is_logarithmic


def has_log_scale(runs: Sequence[JobRow], drawing: Drawing) -> bool:
    """Returns whether the runs' shown metric is drawn on a logarithmic scale."""
    drawn = _drawn(runs, shown_metric(runs, drawing.metric))
    lines = [_line(curve, "", False, not _has_diverged(run)) for run, curve in drawn]
    return _is_logarithmic(lines, drawing)


def _drawn(runs: Sequence[JobRow], metric: str | None) -> list[tuple[JobRow, Curve]]:
    """Returns the runs that one plot has room for, with their curves, in the legend's order."""
    ranked = sorted(as_sweep(runs, metric), key=_legend_order)
    return [(run, curve) for run in ranked if (curve := named(run.curves, metric))][:MOST_DRAWN]


def _title(curve: Curve, lines: Sequence[Line], is_over_time: bool, is_logarithmic: bool) -> Cell:
    notes = (
        "over time" if is_over_time else f"by {curve.unit}",
        "log scale" * is_logarithmic,
        f"{RESTART} a restart" * any(line.breaks for line in lines),
        f"from {curve.origin}" * (curve.origin != "log"),
    )
    return join(cell(note, "dim") for note in notes)


def one_curve(curve: Curve, width: int, height: int, drawing: Drawing) -> list[Cell]:
    is_over_time = drawing.is_over_time and bool(curve.times)
    lines = [_line(curve, "util", is_over_time)]
    is_log = _is_logarithmic(lines, drawing)
    title = cell(f"{curve.name} ", "head") + cell(figure(curve.latest), "util")
    return [
        spread(title, _title(curve, lines, is_over_time, is_log), width),
        *plot(lines, width, height, is_log, is_over_time),
    ]


def side_by_side(curves: Sequence[Curve], width: int, height: int, drawing: Drawing) -> list[Cell]:
    across = max(1, min(len(curves), (width + 2) // (NARROWEST + 2)))
    each = (width + 2) // across - 2
    return in_columns([one_curve(x, each, height, drawing) for x in curves], across, each)


def on_a_page(curves: Sequence[Curve], width: int) -> list[Cell]:
    """Draws a run's main curves, low enough to stand above its GPUs' graphs."""
    moving = [each for each in curves if each.name != SPEED and len(set(each.values)) > 1]
    shown = moving[: max(1, (width + 2) // (NARROWEST + 2))]
    return side_by_side(shown, width, 4, Drawing()) if shown else []


def over_each_other(
    runs: Sequence[JobRow], width: int, height: int, drawing: Drawing
) -> list[Cell]:
    """Draws one metric of all the runs in `height` lines, with a legend that has the best first."""
    metric = shown_metric(runs, drawing.metric)
    if not (drawn := _drawn(runs, metric)):
        return []
    is_over_time = drawing.is_over_time and has_times(runs, metric)
    tones = [category(at) if at < COLOURS else "track" for at in range(len(drawn))]
    lines = [
        _line(curve, tone, is_over_time, sets_scale=not _has_diverged(run))
        for (run, curve), tone in zip(drawn, tones, strict=True)
    ]
    is_log = _is_logarithmic(lines, drawing)
    legend = [
        _entry(*pair, tone, width) for pair, tone in zip(drawn[:COLOURS], tones, strict=False)
    ]
    if more := len(runs) - len(legend):
        legend.append(
            cell(f"and {more:,} more, of which {len(drawn) - len(legend)} are drawn", "dim")
        )
    title = spread(
        cell(metric or "", "head"), _title(drawn[0][1], lines, is_over_time, is_log), width
    )
    plot_height = max(4, height - len(legend) - 2)
    return [title, *plot(lines[::-1], width, plot_height, is_log, is_over_time), *legend]


def _legend_order(run: JobRow) -> tuple[bool, float]:
    place = run.sweep.place if run.sweep else None
    is_named = place is not None and place < COLOURS - 1
    return not is_named, place if is_named and place else 0 if _has_diverged(run) else place or 1e9


def _entry(run: JobRow, curve: Curve, tone: str, width: int) -> Cell:
    sweep = run.sweep
    differs = [cell(f"{name}={value}") for name, value in (sweep.differs if sweep else ())]
    marks = [cell("best", "good bold")] if sweep and sweep.place == 1 else []
    marks += (badge(each) for each in run.findings[:1] if each.severity != "info")
    start = cell("━━ ", tone) + fit(cell(run.job.id), 11) + cell(f"{figure(curve.latest):>7}  ")
    return start + whole_items([*marks, *differs], width - 23, "  ")


def other_metrics(runs: Sequence[JobRow], shown: str | None, how: str, width: int) -> list[Cell]:
    others = [cell(name, "dim") for name in metric_names(runs) if name != shown]
    lead = cell(how, "accent") + cell(" also draws ", "dim")
    return wrap(lead + whole_items(others, 2 * width // 3, ", "), width) if others else []
