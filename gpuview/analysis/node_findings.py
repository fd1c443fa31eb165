"""Gathers the findings about each node: hardware, failing jobs, stranded GPUs, reservations."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from gpuview.analysis.failing_nodes import FAILING, WINDOW_S
from gpuview.analysis.gpus.cluster import GpuNodes, NodeUse
from gpuview.analysis.gpus.node_health import HARDWARE, gpu_health, out_of_service
from gpuview.analysis.placement.stranded import STRANDED
from gpuview.analysis.schedule import Schedule
from gpuview.model import roles
from gpuview.model.finding import Finding, most_serious_first
from gpuview.model.node import Node, NodeId
from gpuview.model.partition import Reservation
from gpuview.model.snapshots import Snapshots
from gpuview.model.units import format_time
from gpuview.schedulers.dialects import DIALECTS

NodeOfSource = tuple[str, str | None, str]  # the scheduler, the name given with -M, and the node


def reservation_in_words(reservation: Reservation, now: float) -> str:
    start = f" from {format_time(reservation.start)}" if reservation.start > now else ""
    end = f" until {format_time(reservation.end)}" if reservation.end < math.inf else ""
    owners = ", ".join(re.sub("^-", "all but ", name) for name in reservation.owners)
    kind = "Maintenance" if reservation.is_maintenance else "Reservation"
    return f"{kind} {reservation.name}{start}{end}" + (f", for {owners}" if owners else "")


def _reserved(schedule: Schedule, now: float) -> Mapping[NodeOfSource, Sequence[Finding]]:
    found: dict[NodeOfSource, list[Finding]] = {}
    for answers in schedule.schedulers:
        for each in (each for each in answers.reservations if each.end > now):
            kind = "maintenance" if each.is_maintenance else "reservation"
            brief = f"{kind} {format_time(each.start)}" if each.start > now else each.title
            message = f"{reservation_in_words(each, now)}."
            for name in each.nodes:
                finding = Finding(kind, "info", brief, message, node=name)
                found.setdefault((answers.name, answers.cluster, name), []).append(finding)
    return found


def examined_nodes(
    nodes: GpuNodes,
    schedule: Schedule,
    failing: Mapping[NodeId, Finding],
    stranded: Mapping[NodeId, Finding],
    snapshots: Snapshots,
    now: float,
) -> list[NodeUse]:
    """Returns every node with its findings, the nodes with GPUs first."""
    reserved = _reserved(schedule, now)

    def unjudged(node: Node) -> Iterator[str]:
        answers = schedule.of(node)
        recent = snapshots.first(roles.PAST_JOBS, WINDOW_S, about=node).data
        if node.gpus and node.in_service and node.id not in nodes.readings:
            yield HARDWARE
        if not recent or recent.hidden:
            yield FAILING
        if node.gpus and not (answers and answers.queue and answers.queue.has_everybody):
            yield STRANDED

    def examined(use: NodeUse) -> NodeUse:
        node = use.node
        answers = schedule.of(use.node)
        findings = (
            *gpu_health(node, nodes.readings.get(node.id, ())),
            *filter(None, (failing.get(node.id), stranded.get(node.id))),
            *out_of_service(node),
            *(reserved.get((answers.name, answers.cluster, node.name), ()) if answers else ()),
        )
        return use._replace(findings=most_serious_first(findings), unjudged=tuple(unjudged(node)))

    without_gpus = (
        NodeUse(node, (), tuple(schedule.jobs_on(node)))
        for node in schedule.nodes
        if not node.gpus and DIALECTS[node.scheduler or ""].can_plan
    )
    return list(map(examined, (*nodes.rows, *without_gpus)))
