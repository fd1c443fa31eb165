"""What waiting jobs ask for, and each one's prospects."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuview.analysis.cluster import NodeUse
from gpuview.analysis.schedule import Schedule
from gpuview.model.job import UNKNOWN_TYPE, Job, Queue, id_order
from gpuview.model.node import Node
from gpuview.schedulers.dialects import DIALECTS

ANY_TYPE = "any"

# By scheduler and partition ("" for all): each GPU type, with the name that it is shown by.
Offered = Mapping[tuple[str | None, str], set[tuple[str, str]]]


class Place(NamedTuple):
    partition: str
    position: int
    of: int


class Waiting(NamedTuple):
    gpus_wanted: Counter[str] | None = None  # by type; None where a queue has not been read
    # The jobs that are not held, in order, by scheduler and partition.
    lines: Mapping[tuple[str, str], Sequence[Job]] = {}

    @property
    def untyped_gpus_wanted(self) -> int:
        """GPUs that waiting jobs would take of more than one type."""
        return self.gpus_wanted[ANY_TYPE] if self.gpus_wanted else 0

    def places(self, job: Job) -> list[Place]:
        """Its position among the pending jobs of each of its partitions. A held job has none."""
        dialect = DIALECTS[job.scheduler]
        if dialect.is_held(job):
            return []

        def rank(job: Job) -> tuple[int, float]:
            return dialect.queue_rank(job), id_order(job.id)

        return [
            Place(partition, bisect_left(line, rank(job), key=rank) + 1, len(line))
            for partition in (job.partition or "").split(",")
            if (line := self.lines.get((job.scheduler, partition)))
        ]


def offered_gpus(schedule: Schedule) -> Offered | None:
    """None where a scheduler's queue has not been read, so that what is wanted is unknown."""
    if any(each.nodes and not each.queue for each in schedule.schedulers.values()):
        return None
    offered: dict[tuple[str | None, str], set[tuple[str, str]]] = defaultdict(set)
    for node in schedule.nodes:
        types = {(slot.type, slot.shown) for slot in set(node.gpus)}
        for partition in (*node.partitions, ""):
            offered[node.scheduler, partition] |= types
    return dict(offered)


def join_waiting(queues: Mapping[str, Queue], offered: Offered | None) -> Waiting:
    pending = [job for queue in queues.values() for job in queue.rows if job.state == "PENDING"]
    lines = defaultdict(list)
    for job in pending:  # a queue is in order already
        dialect = DIALECTS[job.scheduler]
        if job.partition and dialect.has_queue_positions and not dialect.is_held(job):
            for partition in job.partition.split(","):
                lines[job.scheduler, partition].append(job)
    return Waiting(None if offered is None else _gpus_wanted(pending, offered), dict(lines))


def _gpus_wanted(pending: Iterable[Job], offered: Offered) -> Counter[str]:
    """A request that names no type counts for a type if no other type fits."""
    requests: dict[tuple[str, str, str], int] = defaultdict(int)
    for job in pending:
        for gpu_type, count in job.gpus_by_type.items():
            requests[job.scheduler, job.partition or "", gpu_type] += count * job.tasks
    wanted: Counter[str] = Counter()
    for (scheduler, partitions, gpu_type), count in requests.items():
        fitting = {
            shown
            for name in partitions.split(",")
            for offered_type, shown in offered.get((scheduler, name), ())
            if gpu_type in (offered_type, UNKNOWN_TYPE)
        } or {gpu_type}
        wanted[fitting.pop() if len(fitting) == 1 else ANY_TYPE] += count
    return wanted


def free_matching_gpus(nodes: Iterable[NodeUse], job: Job) -> int | None:
    """Free GPUs of a type that it asks for, on nodes of its partitions with its features."""
    uses = [use for use in nodes if use.node.scheduler == job.scheduler]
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
    return DIALECTS[job.scheduler].meets_constraint(node, job)
