"""Chooses each node's current GPU readings: the freshest source wins, and old readings expire."""

from collections.abc import Iterable, Mapping

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.job_gpus import join_job_gpus, laid_over
from gpuview.analysis.gpus.node_join import NodeJoin
from gpuview.analysis.schedule import Schedule
from gpuview.model.job import Job
from gpuview.model.node import NodeId
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing

GpusByNode = Mapping[NodeId, tuple[HeldGpu, ...]]


def join_reports(
    schedule: Schedule, settings: Settings, reports: Listing[NodeReport]
) -> GpusByNode:
    """Returns the GPUs of each reported node, joined with their jobs.

    A Prometheus may also know other clusters' nodes, which are left out.
    """
    joined: dict[NodeId, tuple[HeldGpu, ...]] = {}
    for report in reports.rows:
        node = schedule.node_of(report)
        if report.of_jobs:
            if node and (gpus := tuple(join_job_gpus(schedule, settings, node, report))):
                joined[node.id] = joined.get(node.id, ()) + gpus
        elif node or report.named_by_user or schedule.has_no_scheduler:
            gpus = NodeJoin(schedule, settings, node, report, fresh=True).gpus()
            joined[node.id if node else (None, report.node)] = gpus
    return joined


def freshest(sources: Iterable[GpusByNode], now: float) -> GpusByNode:
    """Returns each node's newest unexpired readings, with per-job readings merged in."""
    best: dict[NodeId, tuple[HeldGpu, ...]] = {}
    taken_at: dict[NodeId, float] = {}
    parts: list[tuple[NodeId, tuple[HeldGpu, ...]]] = []
    for by_node in sources:
        for name, gpus in by_node.items():
            report = gpus[0].report if gpus else None
            if report and report.of_jobs:
                parts.append((name, gpus))
            elif report and report.is_fresh(now) and report.taken_at >= taken_at.get(name, 0):
                best[name] = gpus
                taken_at[name] = report.taken_at
    for name, gpus in parts:
        if fresh := [gpu for gpu in gpus if gpu.report and gpu.report.is_fresh(now)]:
            is_alone = name not in best and len(fresh) == len(gpus)
            best[name] = gpus if is_alone else laid_over(best.get(name, ()), fresh)
    return best


def silent_nodes(sources: Iterable[GpusByNode], current: GpusByNode) -> GpusByNode:
    """Returns the last readings of the nodes that the user named and that no longer answer."""
    return {
        name: gpus
        for by_node in sources
        for name, gpus in by_node.items()
        if name not in current and gpus and gpus[0].report and gpus[0].report.named_by_user
    }


def changed_nodes(before: GpusByNode, after: GpusByNode) -> set[NodeId]:
    return {name for name in {*before, *after} if before.get(name) is not after.get(name)}


def gpus_of(job: Job, readings: GpusByNode) -> list[HeldGpu]:
    """Returns the GPUs whose readings certainly belong to this job."""
    return [
        gpu
        for name in job.nodes
        for gpu in readings.get((job.cluster, name), ())
        if any(holder.key == job.key and gpu.shows_use_by([holder]) for holder in gpu.jobs)
    ]
