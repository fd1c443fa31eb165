"""The screen that shows a job's script, and the command that submits it again."""

from collections.abc import Sequence

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Job
from gpuview.model.source import Request
from gpuview.text.cells import Cell
from gpuview.ui.screens.page import PageScreen
from gpuview.views.jobs.requests import script_request
from gpuview.views.jobs.script import script_lines
from gpuview.views.view import RenderContext


class ScriptScreen(PageScreen):
    def __init__(self, state: ClusterState, job: Job, to_rerun: Sequence[Job]) -> None:
        super().__init__(state, f"Job {job.number} · script")
        self._shown_job = job
        self._to_rerun = to_rerun

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return [script_request(self._shown_job, state)]

    def lines(self, context: RenderContext) -> list[Cell]:
        return script_lines(self._shown_job, self._to_rerun, context)
