"""The screens about some named runs: their curves, and what differs between them."""

from collections.abc import Sequence
from typing import Any, ClassVar

from textual.binding import Binding, BindingType

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Job, JobRow
from gpuview.model.source import Request
from gpuview.text.cells import Cell, cell, wrap
from gpuview.ui.dialogs.picker import pick
from gpuview.ui.screens.page import PageScreen
from gpuview.views.curves import Drawing, has_log_scale, has_times, metric_names, shown_metric
from gpuview.views.queries import about_jobs
from gpuview.views.runs.compare import COMPARE_VIEW, comparison_lines
from gpuview.views.runs.metrics import METRICS_VIEW, curve_lines
from gpuview.views.runs.named_runs import named_runs
from gpuview.views.status import ages, problems
from gpuview.views.view import RenderContext, Scope, View


class _RunsScreen(PageScreen):
    view: ClassVar[View[Any]]

    def __init__(self, state: ClusterState, rows: Sequence[JobRow], what: str, row: JobRow) -> None:
        """Shows the rows. `row` is the one that keys such as `i` are about."""
        self._scope = about_jobs(Scope(is_live=True), [each.job.id for each in rows], 2)
        self._row = row
        subject = f"Job {row.job.id}" if len(rows) == 1 else f"{len(rows):,} runs of {row.job.name}"
        super().__init__(state, f"{subject} · {what}")

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return self.view.needs(state, self._scope).requests

    def status(self) -> Cell:
        return ages(self.view.sources(self.state, self._scope), self.state.now, self.size.width)

    @property
    def job(self) -> Job | None:
        return self._row.job

    @property
    def job_row(self) -> JobRow | None:
        return self._row

    def _problems(self, width: int) -> list[Cell]:
        found = problems(self.state, self.view.sources(self.state, self._scope))
        return [line for each in found for line in wrap(each, width)]


class CurvesScreen(_RunsScreen):
    view = METRICS_VIEW
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "pick_metric", "metric", tooltip="choose the metric"),
        Binding("t", "toggle_axis", "time", tooltip="by step, or over time"),
        Binding("s", "toggle_scale", "scale", tooltip="a linear or a logarithmic scale"),
    ]

    def __init__(
        self, state: ClusterState, rows: Sequence[JobRow], row: JobRow, metric: str | None
    ) -> None:
        super().__init__(state, rows, "curves", row)
        self._drawing = Drawing(metric)
        self._runs = rows  # as their table had them, until they are read again

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        metric = shown_metric(self._runs, self._drawing.metric)
        return action != "toggle_axis" or has_times(self._runs, metric)

    @property
    def shows_curves(self) -> bool:
        return True

    def _draw_with(self, **changes: Any) -> None:
        self._drawing = self._drawing._replace(**changes)
        self.draw_body()
        self.refresh_bindings()

    def action_pick_metric(self) -> None:
        names = dict.fromkeys(metric_names(self._runs), "")
        pick(
            self.app,
            "Metric",
            names,
            lambda name: self._draw_with(metric=name, is_logarithmic=None),
        )

    def action_toggle_axis(self) -> None:
        self._draw_with(is_over_time=not self._drawing.is_over_time)

    def action_toggle_scale(self) -> None:
        self._draw_with(is_logarithmic=not has_log_scale(self._runs, self._drawing))

    def lines(self, context: RenderContext) -> list[Cell]:
        runs = named_runs(self.state, self._scope)
        if any(run.curves for run in runs):
            self._runs = runs
        lines = self._problems(context.width)
        answers = self.view.sources(self.state, self._scope).polled.values()
        is_reading = any(each.status == "loading" or each.progress for each in answers)
        if is_reading and not any(run.curves for run in self._runs):
            return [*lines, cell("Reading…", "dim")]
        room = context._replace(scope=self._scope, height=context.height - len(lines))
        return lines + curve_lines(self._runs, self._drawing, room)


class CompareScreen(_RunsScreen):
    view = COMPARE_VIEW

    def __init__(self, state: ClusterState, rows: Sequence[JobRow]) -> None:
        super().__init__(state, rows, "what differs", rows[0])

    def lines(self, context: RenderContext) -> list[Cell]:
        rows = self.view.rows(self.state, self._scope)
        lines = comparison_lines(rows, context._replace(scope=self._scope))
        remark = "; ".join(self.view.printed.remarks_on(self.state, self._scope))
        note = wrap(cell(f"Note: {remark}.", "dim"), context.width) if remark and lines else []
        return [*self._problems(context.width), *(lines or [cell("Reading…", "dim")]), (), *note]
