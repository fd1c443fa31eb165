"""The five tabs. A view is imported when it is first opened."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuview.views.loading import load
from gpuview.views.view import View


class Tab(NamedTuple):
    name: str  # for --tab
    title: str
    short_title: str
    places: Mapping[str, str]  # of its views, by their names

    @property
    def view_names(self) -> Sequence[str]:
        return list(self.places)

    def view(self, name: str) -> View[Any]:
        view: View[Any] = load(self.places[name])
        return view

    @property
    def first_view(self) -> View[Any]:
        return self.view(self.view_names[0])

    @property
    def views(self) -> Sequence[View[Any]]:
        return list(map(self.view, self.places))


_GPU_VIEWS = {
    "node": "gpus.node:NODE_VIEW",
    "cluster": "nodes.cluster:CLUSTER_VIEW",
    "timeline": "gpus.timeline:TIMELINE_VIEW",
    "idle": "jobs.idle:IDLE_VIEW",
}
_PROCESS_VIEWS = {
    "on GPUs": "processes.view:GPU_PROCESSES_VIEW",
    "all": "processes.view:ALL_PROCESSES_VIEW",
}
_SLURM_VIEWS = {
    "queue": "jobs.queue:SLURM_JOBS_VIEW",
    "plan": "plan.view:PLAN_VIEW",
    "limits": "limits:LIMITS_VIEW",
}
_SGE_VIEWS = {"hosts": "nodes.hosts:HOSTS_VIEW", "jobs": "jobs.queue:SGE_JOBS_VIEW"}
_HISTORY_VIEWS = {"runs": "history.view:RUNS_VIEW", "usage": "history.view:USAGE_VIEW"}

TABS = (
    Tab("gpus", "Node GPUs", "GPUs", _GPU_VIEWS),
    Tab("procs", "Processes", "Procs", _PROCESS_VIEWS),
    Tab("jobs", "Slurm Jobs", "Slurm", _SLURM_VIEWS),
    Tab("hosts", "SGE Hosts", "SGE", _SGE_VIEWS),
    Tab("history", "Job History", "History", _HISTORY_VIEWS),
)


def tab_named(name: str) -> Tab:
    return next(tab for tab in TABS if tab.name == name)
