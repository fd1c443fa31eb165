"""The screen that shows my job's GPUs and processes live, from probes inside the job."""

from collections.abc import Sequence

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Job
from gpuview.model.source import Request
from gpuview.text.cells import Cell, cell
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.screens.page import PageScreen
from gpuview.views.jobs.watch import probe_status, watch_lines, watch_requests
from gpuview.views.view import RenderContext

NOTICE = (
    "This starts a small probe on each of the job's nodes, with srun --overlap. Each probe is a "
    "step named 'gpuview' in the job's accounting. They end when you leave the screen."
)


def probe_question(job: Job) -> Confirm:
    return Confirm(f"Watch job {job.id}?", [cell(NOTICE)])


class WatchScreen(PageScreen):
    def __init__(self, state: ClusterState, job: Job) -> None:
        super().__init__(state, f"Job {job.id} · live")
        self._watched = job

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return watch_requests(self._watched)

    def status(self) -> Cell:
        return probe_status(self._watched, self.state)

    def lines(self, context: RenderContext) -> list[Cell]:
        return watch_lines(self._watched, context)
