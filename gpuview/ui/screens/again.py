"""The screen that submits a failed job again."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from gpuview.analysis.state import ClusterState
from gpuview.model.job import JobRow
from gpuview.model.source import Request
from gpuview.text.cells import Cell, cell, wrap
from gpuview.ui.dialogs.picker import pick
from gpuview.ui.messages import ActionConfirmed
from gpuview.ui.screens.page import PageScreen
from gpuview.views.jobs.again import (
    Resubmission,
    again_lines,
    checked_options,
    requests_to_resubmit,
    resubmission,
)
from gpuview.views.jobs.requests import script_of
from gpuview.views.view import RenderContext


class AgainScreen(PageScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "submit", "submit", tooltip="submit it"),
        Binding("e", "edit", "edit", tooltip="edit its options"),
    ]

    def __init__(self, state: ClusterState, runs: Sequence[JobRow]) -> None:
        super().__init__(state, f"Job {runs[0].job.number} · run again")
        self._runs = runs
        self._edited: str | None = None
        self._shown: Resubmission | None = None  # only what is on the screen may be submitted

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return requests_to_resubmit(self._runs, state)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action not in ("submit", "edit") or bool(self._shown and not self._shown.doubt)

    def action_edit(self) -> None:
        def take(options: str) -> None:
            self._edited = options
            self.draw_body()

        assert self._shown
        hint = "such as --mem=64G --time=8:00:00"
        pick(
            self.app,
            "Options of sbatch",
            {},
            take,
            checked_options,
            hint,
            typed=self._shown.options,
        )

    def action_submit(self) -> None:
        again, self._shown = self._shown, None
        assert again
        confirmed = ActionConfirmed(
            f"submit {again.job.name} again",
            lambda actions: actions.submit(again.job, again.arguments),
        )
        self.app.post_message(confirmed)
        self.action_back()

    def lines(self, context: RenderContext) -> list[Cell]:
        answers = self.state.snapshots.answering(self.requests(self.state)).values()
        is_reading = any(each.status == "loading" for each in answers) and not self._shown
        if is_reading or not (again := resubmission(self._runs, self.state)):
            error = script_of(self._runs[0].job, self.state).error
            return wrap(
                cell(f"! {error}", "warn") if error else cell("Reading…", "dim"), context.width
            )
        self._shown = again if self._edited is None else again._replace(options=self._edited)
        self.refresh_bindings()
        return again_lines(self._shown, self._runs, self.state, context.width)
