"""A waiting job's prospects."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from gpuview.analysis.cluster import gpu_nodes
from gpuview.analysis.memo import rests_on
from gpuview.model.job import UNKNOWN_TYPE, Job, id_order, is_held, urgency
from gpuview.model.node import Node
from gpuview.model.world import World


class Place(NamedTuple):
    partition: str
    position: int
    of: int


def places(world: World, job: Job) -> list[Place]:
    """Its place among the pending jobs of each of its partitions. A held job is in no line."""
    lines = _lines(world) if job.scheduler == "slurm" and not is_held(job) else {}
    return [
        Place(name, bisect_left(lines[name], _rank(job), key=_rank) + 1, len(lines[name]))
        for name in (job.partition or "").split(",")
        if name in lines
    ]


def _rank(job: Job) -> tuple[int, float]:
    return urgency(job), id_order(job.id)


@rests_on("slurm")
def _lines(world: World) -> dict[str, list[Job]]:
    """The queue is in order already."""
    lines: dict[str, list[Job]] = defaultdict(list)
    for job in world.slurm.data.rows if world.slurm.data else ():
        if job.state == "PENDING" and job.partition and not is_held(job):
            for name in job.partition.split(","):
                lines[name].append(job)
    return dict(lines)


def free_matching_gpus(world: World, job: Job) -> int | None:
    """Free GPUs of a type that it asks for, on nodes of its partitions with its features."""
    uses = [use for use in gpu_nodes(world) if use.node.scheduler == job.scheduler]
    if not job.gpus or not uses:
        return None
    asked = set(job.gpus_by_type)
    return sum(
        gpu.state == "free"
        and bool(asked & {UNKNOWN_TYPE, gpu.type, use.node.gpus[gpu.slot or 0].type})
        for use in uses
        if _suits(use.node, job)
        for gpu in use.gpus
    )


def _suits(node: Node, job: Job) -> bool:
    if job.partition and not set(job.partition.split(",")) & set(node.partitions):
        return False
    if job.required_nodes and len(job.required_nodes) >= (job.node_count or 1):
        return node.name in job.required_nodes
    constraint = job.requests if job.scheduler == "slurm" else None
    if not constraint or set(constraint) & set("[]()*"):  # counted features: leave them to Slurm
        return True
    choices = (set(choice.replace(",", "&").split("&")) for choice in constraint.split("|"))
    return any(choice <= set(node.features) for choice in choices)
