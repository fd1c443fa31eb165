"""The five tabs. A tab's views are imported when it is first opened."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from gpuview.views.loading import load
from gpuview.views.view import View


class Tab:
    def __init__(self, name: str, title: str, short_title: str, *views: str) -> None:
        self.name = name  # for --tab
        self.title, self.short_title, self._views = title, short_title, views

    @cached_property
    def views(self) -> Sequence[View[Any]]:
        return tuple(map(load, self._views))


TABS = (
    Tab(
        "gpus",
        "Node GPUs",
        "GPUs",
        "gpus.node:NODE_VIEW",
        "nodes.cluster:CLUSTER_VIEW",
        "gpus.timeline:TIMELINE_VIEW",
        "jobs.idle:IDLE_VIEW",
    ),
    Tab(
        "procs",
        "Processes",
        "Procs",
        "processes.view:GPU_PROCESSES_VIEW",
        "processes.view:ALL_PROCESSES_VIEW",
    ),
    Tab(
        "jobs",
        "Slurm Jobs",
        "Slurm",
        "jobs.queue:SLURM_JOBS_VIEW",
        "plan.view:PLAN_VIEW",
        "limits:LIMITS_VIEW",
    ),
    Tab("hosts", "SGE Hosts", "SGE", "nodes.hosts:HOSTS_VIEW", "jobs.queue:SGE_JOBS_VIEW"),
    Tab("history", "Job History", "History", "history.view:RUNS_VIEW", "history.view:USAGE_VIEW"),
)


def tab_named(name: str) -> Tab:
    return next(tab for tab in TABS if tab.name == name)
