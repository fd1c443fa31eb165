"""The present readings of every node. Of several, the freshest wins; an old one is none."""

from collections.abc import Iterator, Mapping
from functools import partial

from gpuview.analysis.gpus import HeldGpu
from gpuview.analysis.holding import Holding
from gpuview.analysis.local import local_gpus
from gpuview.analysis.memo import SCHEDULERS, rests_on
from gpuview.analysis.nodes import nodes_by_key
from gpuview.model.node import Node
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing
from gpuview.model.world import TELEMETRY, World

REMOTE = (*TELEMETRY, "watch")

ByNode = Mapping[str, tuple[HeldGpu, ...]]


def reports_of(world: World, source: str) -> tuple[NodeReport, ...]:
    data = world.snapshot(source).data
    return data.rows if isinstance(data, Listing) else ()


def node_of(world: World, report: NodeReport) -> Node | None:
    known = nodes_by_key(world)
    return known.get(report.node) or known.get(report.alias or "")


def _joined(source: str, world: World) -> ByNode:
    """A Prometheus may know other clusters' nodes, whose GPUs are not to be had here."""
    joined = {}
    for report in reports_of(world, source):
        node = node_of(world, report)
        if node or source == "ssh" or world.has_no_scheduler:
            joined[node.name if node else report.node] = Holding(world, node, report, True).gpus()
    return joined


_JOINS = {source: rests_on(source, *SCHEDULERS)(partial(_joined, source)) for source in REMOTE}


def joined(world: World, source: str) -> ByNode:
    """However old."""
    return _JOINS[source](world)


def _candidates(world: World) -> Iterator[tuple[HeldGpu, ...]]:
    for source in REMOTE:
        yield from joined(world, source).values()
    if world.nvml.status == "ok":
        yield local_gpus(world)


def measured_nodes(world: World) -> ByNode:
    best: dict[str, tuple[float, tuple[HeldGpu, ...]]] = {}
    for gpus in filter(None, _candidates(world)):
        report, node = gpus[0].report, gpus[0].node
        if report and report.is_fresh(world.now) and report.taken_at >= best.get(node, (0,))[0]:
            best[node] = report.taken_at, gpus
    return {node: gpus for node, (_, gpus) in best.items()}


def measured_gpus(world: World) -> dict[tuple[str, str], list[HeldGpu]]:
    """By their job's scheduler and id."""
    found: dict[tuple[str, str], list[HeldGpu]] = {}
    for gpus in measured_nodes(world).values():
        for gpu in gpus:
            for job in gpu.jobs:
                if gpu.shows_use_by([job]):
                    found.setdefault((job.scheduler, job.id), []).append(gpu)
    return found
