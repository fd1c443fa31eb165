"""Defines the app's five tabs, and the views in each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.source import Source
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.views.gpus.node import NODE_VIEW
from gpuview.views.gpus.timeline import TIMELINE_VIEW
from gpuview.views.history.view import RUNS_VIEW, USAGE_VIEW
from gpuview.views.jobs.idle import IDLE_VIEW
from gpuview.views.jobs.queue import SGE_JOBS_VIEW, SLURM_JOBS_VIEW
from gpuview.views.limits import LIMITS_VIEW
from gpuview.views.nodes.cluster import CLUSTER_VIEW
from gpuview.views.nodes.hosts import HOSTS_VIEW
from gpuview.views.plan.view import PLAN_VIEW
from gpuview.views.processes.view import ALL_PROCESSES_VIEW, GPU_PROCESSES_VIEW
from gpuview.views.runs.mine import mine_view
from gpuview.views.view import Scope, View


class Tab(NamedTuple):
    name: str  # for --tab
    title: str
    short_title: str
    by_name: Mapping[str, View[Any]]  # its views

    @property
    def view_names(self) -> Sequence[str]:
        return list(self.by_name)

    def view(self, name: str) -> View[Any]:
        return self.by_name[name]

    @property
    def first_view(self) -> View[Any]:
        return self.view(self.view_names[0])

    @property
    def views(self) -> Sequence[View[Any]]:
        return list(self.by_name.values())


_GPU_VIEWS: Mapping[str, View[Any]] = {
    "node": NODE_VIEW,
    "cluster": CLUSTER_VIEW,
    "timeline": TIMELINE_VIEW,
    "idle": IDLE_VIEW,
}
_PROCESS_VIEWS: Mapping[str, View[Any]] = {
    "on GPUs": GPU_PROCESSES_VIEW,
    "all": ALL_PROCESSES_VIEW,
}
_SLURM_VIEWS: Mapping[str, View[Any]] = {
    "queue": SLURM_JOBS_VIEW,
    "plan": PLAN_VIEW,
    "limits": LIMITS_VIEW,
    "mine": mine_view(SLURM.name),
}
_SGE_VIEWS: Mapping[str, View[Any]] = {
    "hosts": HOSTS_VIEW,
    "jobs": SGE_JOBS_VIEW,
    "mine": mine_view(GRID_ENGINE.name),
}
_HISTORY_VIEWS: Mapping[str, View[Any]] = {"runs": RUNS_VIEW, "usage": USAGE_VIEW}

TABS = (
    Tab("gpus", "Node GPUs", "GPUs", _GPU_VIEWS),
    Tab("procs", "Processes", "Procs", _PROCESS_VIEWS),
    Tab("jobs", "Slurm Jobs", "Slurm", _SLURM_VIEWS),
    Tab("hosts", "SGE Hosts", "SGE", _SGE_VIEWS),
    Tab("history", "Job History", "History", _HISTORY_VIEWS),
)


def tab_named(name: str) -> Tab:
    """Returns the tab of that name, or the first tab for a name such as 'auto'."""
    return next((tab for tab in TABS if tab.name == name), TABS[0])


def first_place(state: ClusterState, has_filter: bool) -> tuple[Tab, View[Any]]:
    """Returns the tab and the view that the app is to open on, by what is known so far.

    A machine with a scheduler and no GPU opens on my runs, unless a tab or a filter is named.
    """
    named = state.settings.tab
    is_a_login_node = state.snapshots.first(roles.LOCAL_GPUS).status == "absent"
    wants_mine = named == "mine" or (named == "auto" and is_a_login_node and not has_filter)
    if wants_mine and (tab := tab_with_my_runs(state)):
        return tab, tab.view("mine")
    return tab_named(named), tab_named(named).first_view


def tab_with_my_runs(state: ClusterState) -> Tab | None:
    """Returns the tab of the first scheduler that this machine has."""
    for scheduler, name in (SLURM.name, "jobs"), (GRID_ENGINE.name, "hosts"):
        queues = state.snapshots.of(roles.QUEUE, scheduler=scheduler).values()
        if any(queue.status != "absent" for queue in queues):
            return tab_named(name)
    return None


def missing_sources(state: ClusterState) -> frozenset[Source[Any, Any]]:
    """Returns the sources that this machine is known to lack. None is polled to find that out.

    Where a scheduler's queue is absent and none of its sources has answered, all are missing.
    """
    answers = state.snapshots.by_key.items()
    absent = {source for (source, _), each in answers if each.status == "absent"}
    queues = (each for each in absent if each.serves(roles.QUEUE) or each.serves(roles.MY_QUEUE))
    present = {source.scheduler for (source, _), each in answers if each.data is not None}
    lacking = {each.scheduler for each in queues} - present
    return frozenset(absent | {x for x in state.snapshots.sources if x.scheduler in lacking})


def empty_views(tab: Tab, state: ClusterState) -> list[str]:
    """Returns the names of the tab's views for whose rows this machine has no source."""
    missing = missing_sources(state)

    def is_empty(view: View[Any]) -> bool:
        needs = view.needs(state, Scope(is_live=True))
        return missing.issuperset(state.snapshots.answering([*needs.required, *needs.fallback]))

    return [name for name, view in tab.by_name.items() if is_empty(view)]
