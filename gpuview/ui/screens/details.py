"""The page of one row, kept up to date."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from textual.binding import Binding, BindingType

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Job, JobRow
from gpuview.model.readings import WINDOWS
from gpuview.model.source import Request
from gpuview.text.cells import Cell, cell, wrap
from gpuview.ui.screens.base import NO_STATE
from gpuview.ui.screens.page import PageScreen
from gpuview.views.jobs.follow import rerun_of
from gpuview.views.jobs.page import JOB_PAGE, view_of_one
from gpuview.views.needs import queue_of
from gpuview.views.processes.view import my_pid
from gpuview.views.status import ages, problems
from gpuview.views.view import Page, RenderContext, Scope, View

R = TypeVar("R")


class DetailsScreen(PageScreen, Generic[R]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "back", "back", show=False),
        Binding("x", "app.act", "act", tooltip="cancel, requeue, change or signal this job"),
        Binding("t", "narrow_graphs", "time", tooltip="graphs of the last hour, 6h, 24h or all"),
    ]

    def __init__(
        self, state: ClusterState, scope: Scope, view: View[R], page: Page[R], row: R
    ) -> None:
        super().__init__(state, page.title(row))
        self._scope, self._view, self._page, self._row = scope, view, page, row
        self._is_gone = False
        self._was_acted_on = False  # then a job that has ended may run again
        self._followed_in = NO_STATE

    def requests(self, state: ClusterState) -> Sequence[Request]:
        requests = self._page.requests(self._row, state) if self._page.requests else ()
        if self._was_acted_on and isinstance(self._row, JobRow):
            return [*requests, queue_of(self._row.job)]
        return requests

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "narrow_graphs":
            return self.is_a_jobs_page and bool(self._windows_s())
        return super().check_action(action, parameters)

    def _windows_s(self) -> list[int]:
        """Returns the windows that are shorter than the job's run, the shortest first."""
        elapsed_s = (self.job.elapsed_s if self.job else None) or 0
        return [seconds for seconds in WINDOWS.values() if seconds < elapsed_s]

    def action_narrow_graphs(self) -> None:
        longer = (each for each in self._windows_s() if each > (self._scope.page_window_s or 0))
        self._scope = self._scope._replace(page_window_s=next(longer, None))
        self.draw_body()

    def on_action_confirmed(self) -> None:
        self._was_acted_on = True

    @property
    def job(self) -> Job | None:
        return self._view.job(self._row, self.state) if self._view.job else None

    @property
    def job_row(self) -> JobRow | None:
        return self._row if isinstance(self._row, JobRow) else super().job_row

    @property
    def subject_of_a_look(self) -> Job | int | None:
        return super().subject_of_a_look or my_pid(self._row, self.state)

    @property
    def is_a_jobs_page(self) -> bool:
        return isinstance(self._row, JobRow)

    def status(self) -> Cell:
        return ages(self._view.sources(self.state, self._scope), self.state.now, self.size.width)

    def lines(self, context: RenderContext) -> list[Cell]:
        self._follow_row()
        sources = self._view.sources(self.state, self._scope)
        lines = [
            line for each in problems(self.state, sources) for line in wrap(each, context.width)
        ]
        if self._is_gone:
            noun = self._view.table.noun
            lines.append(cell(f"This {noun} is gone; here is how it was last seen.", "warn"))
        return lines + self._page.lines(self._row, context._replace(scope=self._scope))

    def _follow_row(self) -> None:
        """Looks the row up again if its sources have new answers.

        A search of a large table is too slow to repeat for each tick of the clock.
        """
        state, before = self.state.snapshots, self._followed_in.snapshots
        requests = [*self._view.needs(self.state, self._scope).requests, *self.requests(self.state)]
        if state.answering(requests) != before.answering(requests):
            latest: Any = self._view.follow(self._row, self.state, self._scope)
            if self._was_acted_on and isinstance(latest, JobRow) and not latest.members:
                latest = rerun_of(latest, self.state) or latest
            self._row, self._is_gone = self._row if latest is None else latest, latest is None
            self.refresh_bindings()
        self._followed_in = self.state


def job_screen(state: ClusterState, row: JobRow) -> DetailsScreen[JobRow]:
    """Returns the page of a job that is not a row of the table beneath."""
    return DetailsScreen(state, Scope(is_live=True), view_of_one(row.job), JOB_PAGE, row)
