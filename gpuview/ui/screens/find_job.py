"""A placeholder for a job's page, shown until the schedulers have answered about the job."""

from collections.abc import Sequence

from gpuview.analysis.arrays import fold_arrays
from gpuview.analysis.state import ClusterState
from gpuview.model.source import Request
from gpuview.model.text import capitalised
from gpuview.text.cells import Cell, cell
from gpuview.text.page import centred
from gpuview.ui.screens.details import job_screen
from gpuview.ui.screens.page import PageScreen
from gpuview.views.jobs.why import jobs_in_question, lookup_requests, missing
from gpuview.views.needs import Needs
from gpuview.views.queries import about_jobs
from gpuview.views.status import why_no_data
from gpuview.views.view import RenderContext, Scope


class FindJobScreen(PageScreen):
    def __init__(self, state: ClusterState, job_id: str) -> None:
        super().__init__(state, f"Job {job_id}")
        self._scope = about_jobs(Scope(), [job_id])

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return lookup_requests(state, self._scope)

    def lines(self, context: RenderContext) -> list[Cell]:
        sources = Needs(required=self.requests(self.state)).look_up(self.state.snapshots)
        is_answered = "loading" not in sources.statuses
        if is_answered and self.is_active and (rows := jobs_in_question(self.state, self._scope)):
            self.app.switch_screen(job_screen(self.state, fold_arrays(rows, ())[0]))
            return []
        told = why_no_data(sources) or [
            cell(f"{capitalised(text)}.", "bold") for text in missing(self.state, self._scope)
        ]
        return centred(told, context.width, context.height)
