"""A row of `mine`: one of my jobs, with its progress, its main metrics and its verdict."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from gpuview.analysis.verdicts.judge import findings_of
from gpuview.model.curves import SPEED, Curve, named
from gpuview.model.job import JobRow
from gpuview.model.units import DAY, format_duration, format_figure, format_time
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.text.cells import UNKNOWN, Cell, cell, fit, join, plain, whole_items, width_of
from gpuview.text.charts import sparkline
from gpuview.text.plots import LOGARITHMIC_FROM
from gpuview.views.curves import figure
from gpuview.views.findings import badge
from gpuview.views.jobs import columns
from gpuview.views.jobs.log_lines import seconds_to_finish
from gpuview.views.jobs.states import job_trouble
from gpuview.views.jobs.why_columns import WHY

SPARK_WIDTH = 6
FIGURE_WIDTH = 6


def main_curve(row: JobRow) -> Curve | None:
    return named(row.curves, row.metric) or next((x for x in row.curves if x.name != SPEED), None)


def _validation_curve(row: JobRow) -> Curve | None:
    ranking = named(row.curves, row.sweep.metric if row.sweep else None)
    found = (each for each in (ranking, *row.curves) if each and each.is_validation)
    return next((each for each in found if each.is_a_result and each != main_curve(row)), None)


def course(curve: Curve, width: int) -> list[float | None]:
    """Returns `width` levels of the curve, in percent between its lowest and its highest."""
    values = [value for value in curve.present_run()[1] if value is not None]
    parts = [
        values[at * len(values) // width : (at + 1) * len(values) // width] for at in range(width)
    ]
    levels = [sorted(part)[len(part) // 2] for part in parts if part]
    if levels and min(levels) > 0 and max(levels) >= LOGARITHMIC_FROM * min(levels):
        levels = list(map(math.log, levels))
    low, high = min(levels, default=0), max(levels, default=0)
    span = max(high - low, 0.05 * abs(high)) or 1  # so that noise looks flat
    return [*[None] * (width - len(levels)), *(100 * (level - low) / span for level in levels)]


def _metric(row: JobRow, width: int) -> Cell:
    """Draws the main curve with its name, or the name's last word, or without, as room allows."""
    if not (curve := main_curve(row)):
        return UNKNOWN
    drawn = cell(plain(sparkline(course(curve, SPARK_WIDTH))) + " ", "util")
    names = curve.name, re.split("[_/]", curve.name)[-1], ""
    forms = (drawn + _named_figure(curve, name) for name in names)
    return next((each for each in forms if width_of(each) <= width), _named_figure(curve, ""))


def _named_figure(curve: Curve, name: str) -> Cell:
    return join([cell(figure(curve.latest).rjust(FIGURE_WIDTH)), cell(name, "dim")], " ")


def _validation(row: JobRow, _width: int) -> Cell:
    return _named_figure(curve, curve.name) if (curve := _validation_curve(row)) else UNKNOWN


def _differs(row: JobRow, width: int) -> Cell:
    pairs = row.sweep.differs if row.sweep else ()
    items = [cell("" if name.startswith("$") else f"{name}=", "dim") + cell(x) for name, x in pairs]
    return whole_items(items, width, " ") or fit(items[0], width) if items else ()


def _left(row: JobRow, _width: int) -> Cell:
    """Draws the time left, or the expected start, or that the job has ended."""
    job = row.job
    if job.state == "PENDING":
        is_today = job.start and job.submit and job.start - job.submit < DAY
        return cell(f"~{format_time(job.start or 0)[-5:]}" if is_today else "waits", "dim")
    if job.has_ended:
        return cell("ended", "dim")
    seconds = seconds_to_finish(row)
    return UNKNOWN if seconds is None else cell(format_duration(seconds))


def _verdict(row: JobRow, _width: int) -> Cell:
    findings = [each for each in findings_of(row) if each.kind not in ("oversized", "cancelled")]
    is_best = row.sweep and row.sweep.place == 1
    shown = [badge(each) for each in findings[:1] if each.severity != "info" or not is_best]
    return join([cell("best" if is_best else "", "good bold"), *shown], " ")


def _latest(curve_of: Callable[[JobRow], Curve | None]) -> Callable[[JobRow], float | None]:
    return lambda row: curve.latest if (curve := curve_of(row)) else None


_FIGURE = column_types.AMOUNT._replace(format=format_figure)
_OF_WHY = {column.key: column.with_priority(None) for column in WHY.columns}
_SHOWN = (
    columns.ID,
    replace(columns.NAME, min_width=10),
    Column[JobRow](
        "differs",
        "Differs",
        help="What sets this run apart from the others of its sweep",
        value=lambda row: dict(row.sweep.differs) if row.sweep else {},
        type=column_types.SETTINGS,
        priority=ALWAYS,
        draw=_differs,
        min_width=20,
    ),
    replace(columns.STATE, priority=1),
    replace(_OF_WHY["progress_pct"], priority=ALWAYS),
    replace(_OF_WHY["eta_s"], heading="Left", priority=ALWAYS, draw=_left),
    Column[JobRow](
        "metric",
        "Metric",
        help="The course and the latest value of its loss, or of the metric that c has chosen",
        value=_latest(main_curve),
        type=_FIGURE,
        priority=ALWAYS,
        aliases=("metric",),
        draw=_metric,
        min_width=SPARK_WIDTH + 1 + FIGURE_WIDTH + len(" loss"),
        exported=False,
    ),
    Column[JobRow](
        "validation",
        "Validation",
        help="Its latest result on validation data",
        value=_latest(_validation_curve),
        type=_FIGURE,
        priority=2,
        aliases=("validation",),
        draw=_validation,
        exported=False,
    ),
    Column[JobRow](
        "verdict",
        "Verdict",
        help="Its first finding; 'best' leads its sweep, compared at a step that all have reached",
        value=lambda row: next((each.brief for each in findings_of(row)), None),
        type=column_types.TEXT,
        priority=ALWAYS,
        draw=_verdict,
        exported=False,
    ),
    columns.GPUS.with_priority(4),
    replace(columns.GPU_UTIL, priority=3),
    columns.TIME.with_priority(3),
    columns.NODES.with_priority(5),
)
_IS_BEST = Column[JobRow](
    "is_best",
    "Best",
    help="Whether it leads its sweep",
    value=lambda row: bool(row.sweep and row.sweep.place == 1),
    type=column_types.FLAG,
)
_SHOWN_KEYS = {column.key for column in _SHOWN}

MINE = replace(
    WHY,
    columns=(*_SHOWN, *(c for key, c in _OF_WHY.items() if key not in _SHOWN_KEYS), _IS_BEST),
    key=columns.row_key,
    trouble=job_trouble,
    csv_last=(),
)
