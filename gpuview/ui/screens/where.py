"""The screen that shows where a job or a process of mine is stuck, or slow."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Job
from gpuview.model.source import Request
from gpuview.model.stacks import BRIEF_LOOK_S
from gpuview.model.text import capitalised
from gpuview.text.cells import Cell, cell, wrap
from gpuview.ui.messages import RequestsChanged
from gpuview.ui.screens.page import PageScreen
from gpuview.views.queries import about_jobs
from gpuview.views.status import problems
from gpuview.views.view import RenderContext, Scope
from gpuview.views.where.view import (
    PROFILE_S,
    WHERE_VIEW,
    conclusion_of,
    job_in_question,
    looks_at,
    obstacles,
    where_lines,
)


class WhereScreen(PageScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("t", "toggle_time", "time", tooltip="where its time goes, or where it stands"),
        Binding("r", "app.refresh_now", "again", tooltip="look again"),
        Binding("exclamation_mark", "app.open_shell", "shell", tooltip="a shell on that node"),
    ]

    def __init__(self, state: ClusterState, subject: Job | int) -> None:
        """Shows a job, or the process with that pid."""
        scope = Scope(is_live=True)
        if isinstance(subject, Job):
            title, self._scope = f"Job {subject.id}", about_jobs(scope, [subject.id])
        else:
            title, self._scope = f"Process {subject}", scope._replace(pid=subject)
        super().__init__(state, f"{title} · where")

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return WHERE_VIEW.needs(state, self._scope).requests

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "toggle_time" or not (self.job and self.job.has_ended)

    def action_toggle_time(self) -> None:
        seconds = PROFILE_S if self._scope.look_s == BRIEF_LOOK_S else BRIEF_LOOK_S
        self._scope = self._scope._replace(look_s=seconds)
        self.post_message(RequestsChanged())
        self.draw_body()

    @property
    def job(self) -> Job | None:
        found = job_in_question(self.state, self._scope)
        return found.row.job if found else None

    @property
    def suspect_node(self) -> str | None:
        findings, _ = conclusion_of(self.state, self._scope)
        return next((finding.node for finding in findings), None)

    @property
    def subject_of_a_look(self) -> None:
        return None

    def lines(self, context: RenderContext) -> list[Cell]:
        state, scope = self.state, self._scope
        notes = list(problems(state, WHERE_VIEW.sources(state, scope)))
        notes += (cell(f"! {capitalised(text)}.", "warn") for text in obstacles(state, scope))
        if not notes and not looks_at(state, scope):
            notes.append(cell(f"Taking its stacks for {scope.look_s}s…", "dim"))
        lines = where_lines(context._replace(scope=scope))
        return [*lines[:1], *(x for note in notes for x in wrap(note, context.width)), *lines[1:]]

    def draw_body(self) -> None:
        super().draw_body()
        self.refresh_bindings()
