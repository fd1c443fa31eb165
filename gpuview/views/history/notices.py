"""A short text for each user who wasted more than a threshold. It is printed, and never sent."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.history.usage import measured_hours
from gpuview.analysis.history.wasters import Waster, wasters
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.model import roles
from gpuview.model.job import JobRow, Span
from gpuview.model.units import format_amount, format_time
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell
from gpuview.views.history.columns import HISTORY
from gpuview.views.history.view import RUNS_VIEW
from gpuview.views.jobs.requests import requests_for_many
from gpuview.views.needs import Needs
from gpuview.views.queries import loaded_window
from gpuview.views.view import Printed, RenderContext, Scope, View

MAIL_WIDTH = 72


class Part(NamedTuple):
    """One part of the waste, and how a notice speaks of it."""

    figure: str  # of GpuTime
    words: str
    kinds: tuple[str, ...]  # of the findings that explain it
    advice: str  # where no finding does


_LOW_USE = Part(
    "low_use_s",
    "in low use",
    ("starved", "underused"),
    "A larger batch, more data loader workers or fewer GPUs may help.",
)
# A run's mean does not tell these two apart.
_IDLE_OR_LOW_USE = _LOW_USE._replace(
    words="idle or in low use", kinds=(*_LOW_USE.kinds, "idle", "unused-gpus")
)
_HUNG_AND_IDLE = (
    Part("hung_s", "hung", ("hung",), "Please see its log, and cancel it if it is stuck."),
    Part(
        "idle_s",
        "idle",
        ("idle", "unused-gpus"),
        "Please check that it uses every GPU that it asks for, and end it when it is done.",
    ),
)


class Notice(NamedTuple):
    waster: Waster
    text: str


def _wasters(state: ClusterState, scope: Scope) -> list[Waster]:
    _, of_runs = NOTICES_VIEW.split_filter(scope.filter)
    runs = of_runs.apply(HISTORY.columns, RUNS_VIEW.rows(state, scope))
    return wasters(runs, scope.over_gpu_hours)


def _needs(state: ClusterState, scope: Scope) -> Needs:
    """Asks Prometheus for the worst runs' readings. It reads no file of any job."""
    usual = RUNS_VIEW.needs(state, scope._replace(named=frozenset({"wasted"})))
    worst = [row.job for waster in _wasters(state, scope) for row in waster.worst]
    ended = [run for run in worst if run.has_ended]
    evidence = requests_for_many(ended, state, ["gpus"], wholes=len(ended))
    readings = (request for request in evidence if request.role == roles.RUN_READINGS)
    return usual._replace(unlisted=[*usual.unlisted, *readings])


def _notices(state: ClusterState, scope: Scope) -> list[Notice]:
    if not (window := loaded_window(state, scope)):
        return []
    return [Notice(each, "\n".join(_lines(each, window))) for each in _wasters(state, scope)]


def _lines(waster: Waster, window: Span) -> Iterator[str]:
    yield from (f"Hello {waster.user},", "")
    yield from textwrap.wrap(
        f"From {format_time(window.start)} to {format_time(window.end)}, your jobs made little or "
        f"no use of {format_amount(waster.wasted_hours)} of the "
        f"{format_amount(waster.hours['measured_s'])} GPU-hours that were measured. "
        "That is easy to miss, so here is where most of it went.",
        MAIL_WIDTH,
    )
    for row in waster.worst:
        yield from ("", *_about_run(row))
    yield ""
    yield f"'gpuview why {waster.worst[0].job.id}' shows the evidence, and likewise for any job."
    yield "If this was intended, or you would like help, please reply. Thank you."


def _about_run(row: JobRow) -> Iterator[str]:
    """Yields the run's waste, and the verdict and advice on the largest part of it."""
    hours = measured_hours([row])
    low_use = _LOW_USE if "idle_s" in hours else _IDLE_OR_LOW_USE
    parts = sorted((*_HUNG_AND_IDLE, low_use), key=lambda part: -hours.get(part.figure, 0))
    amounts = (
        f"{format_amount(amount)} GPU-hours {part.words}"
        for part in parts
        if (amount := hours.get(part.figure, 0)) >= hours["wasted_s"] / 100
    )
    yield f"Job {row.job.id} ({row.job.name}): {', '.join(amounts)}."
    finding = next((each for each in findings_of(row) if each.kind in parts[0].kinds), None)
    said = f"{finding.message} {finding.advice}" if finding else parts[0].advice
    yield from textwrap.wrap(said, MAIL_WIDTH, initial_indent="  ", subsequent_indent="  ")


def _letters(notices: Sequence[Notice], _context: RenderContext) -> Iterator[Cell]:
    """Yields the texts with a rule above each. The first rule is the header."""
    for notice in notices:
        yield cell("─" * MAIL_WIDTH, "dim")
        yield from map(cell, notice.text.splitlines())


def _remark(state: ClusterState, scope: Scope) -> str | None:
    runs = RUNS_VIEW.rows(state, scope)
    if any(row.job.gpu_amount for row in runs) and not any(row.measured for row in runs):
        return "none of these runs was measured, so their waste is unknown; see gpuview doctor"
    return None


NOTICES = Table(
    "notice",
    (
        Column[Notice](
            "user",
            "User",
            help="To whom it is addressed",
            value=lambda notice: notice.waster.user,
            type=column_types.USER,
            priority=ALWAYS,
        ),
        Column[Notice](
            "wasted_gpu_hours",
            "Wasted",
            help="Her GPU-hours that were idle, hung or in low use",
            value=lambda notice: notice.waster.wasted_hours,
            type=column_types.AMOUNT,
            priority=ALWAYS,
            aliases=("wasted",),
        ),
        Column[Notice](
            "jobs",
            "Jobs",
            help="The jobs that it names",
            value=lambda notice: tuple(row.job.id for row in notice.waster.worst),
            type=column_types.JOBS,
            priority=ALWAYS,
        ),
        Column[Notice](
            "text",
            "Text",
            help="The notice",
            value=lambda notice: notice.text,
            type=column_types.TEXT._replace(format=lambda text: " ".join(text.split())),
        ),
    ),
    key=lambda notice: notice.waster.user,
)

NOTICES_VIEW = View(
    name="notices",
    table=NOTICES,
    rows=_notices,
    needs=_needs,
    adds_up=RUNS_VIEW,
    filters_totals=("wasted", "wasted_gpu_hours"),
    printed=Printed(table=lambda rows, context: list(_letters(rows, context)), remarks=[_remark]),
)
