"""Finds the views that a report prints. Only those are imported, so that it starts quickly."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuview.reports.commands import Options
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.views.view import View


def views_of(report: str, options: Options) -> Sequence[View[Any]]:
    """Returns the views of a report. The first one whose sources are not absent is printed."""

    def for_each_scheduler(view_of: Callable[[str], View[Any]]) -> list[View[Any]]:
        return list(map(view_of, [GRID_ENGINE.name] if "sge" in options else DIALECTS))

    match report:
        case "mine":
            from gpuview.views.runs.mine import mine_view

            return for_each_scheduler(mine_view)
        case "why":
            from gpuview.views.jobs.why import WHY_VIEW

            return [WHY_VIEW]
        case "where":
            from gpuview.views.where.view import WHERE_VIEW

            return [WHERE_VIEW]
        case "metrics":
            from gpuview.views.runs.metrics import METRICS_VIEW

            return [METRICS_VIEW]
        case "compare":
            from gpuview.views.runs.compare import COMPARE_VIEW

            return [COMPARE_VIEW]
        case "gpus" if "cluster" in options:
            from gpuview.views.gpus.cluster import CLUSTER_GPUS_VIEW

            return [CLUSTER_GPUS_VIEW]
        case "gpus":
            from gpuview.views.gpus.node import NODE_VIEW

            return [NODE_VIEW]
        case "procs":
            from gpuview.views.processes.view import ALL_PROCESSES_VIEW, GPU_PROCESSES_VIEW

            return [ALL_PROCESSES_VIEW if "all" in options else GPU_PROCESSES_VIEW]
        case "jobs":
            from gpuview.views.jobs.queue import queue_view, this_nodes_queue_view

            return for_each_scheduler(this_nodes_queue_view if "here" in options else queue_view)
        case "free":
            from gpuview.views.nodes.free import FREE_VIEW

            return [FREE_VIEW]
        case "plan":
            from gpuview.views.plan.view import PLAN_VIEW

            return [PLAN_VIEW]
        case "limits":
            from gpuview.views.limits import LIMITS_VIEW

            return [LIMITS_VIEW]
        case "nodes":
            from gpuview.views.nodes.all_nodes import ALL_NODES_VIEW

            return [ALL_NODES_VIEW]
        case "timeline":
            from gpuview.views.gpus.timeline import TIMELINE_VIEW

            return [TIMELINE_VIEW]
        case "hosts":
            from gpuview.views.nodes.hosts import HOSTS_REPORT

            return [HOSTS_REPORT]
        case "history":
            from gpuview.views.history.view import causes_view, runs_view

            return for_each_scheduler(causes_view if "causes" in options else runs_view)
        case "idle":
            from gpuview.views.jobs.idle import IDLE_VIEW

            return [IDLE_VIEW]
        case "notices":
            from gpuview.views.history.notices import NOTICES_VIEW

            return [NOTICES_VIEW]
        case "doctor":
            from gpuview.views.doctor import DOCTOR_VIEW

            return [DOCTOR_VIEW]
    raise LookupError(f"the report '{report}' has no view")
