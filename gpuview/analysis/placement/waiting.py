"""Sums up what pending jobs ask for, and finds each job's position in the queue."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.labels import Inventory, typed_job
from gpuview.analysis.schedule import Schedule
from gpuview.model.finding import Finding
from gpuview.model.job import UNKNOWN_TYPE, Job, Queue, id_order
from gpuview.model.node import Node
from gpuview.schedulers.dialects import DIALECTS, why_waiting

ANY_TYPE = "any"

PartitionId = tuple[str | None, str | None, str]  # scheduler, cluster and name; "" for all

# Each GPU type, with the name that it is shown by.
Offered = Mapping[PartitionId, set[tuple[str, str]]]
Wanted = Mapping[tuple[str | None, str], float]  # by cluster and type


class QueuePosition(NamedTuple):
    partition: str
    position: int
    of: int


class Waiting(NamedTuple):
    """The demand of all pending jobs, and their order in each partition."""

    gpus_wanted: Wanted | None = None  # None where a queue is unread, or partly hidden
    lines: Mapping[PartitionId, Sequence[Job]] = {}  # the jobs that are not held, in order
    shares_wanted: Wanted | None = None  # what they ask for of shared GPUs

    @property
    def untyped_gpus_wanted(self) -> float:
        """Returns how many GPUs pending jobs want that could be of more than one type."""
        counts = *(self.gpus_wanted or {}).items(), *(self.shares_wanted or {}).items()
        return sum(count for (_, gpu_type), count in counts if gpu_type == ANY_TYPE)

    def places(self, job: Job) -> list[QueuePosition]:
        """Returns the job's position in the queue of each of its partitions.

        A held job has none.
        """
        dialect = DIALECTS[job.scheduler]
        if dialect.is_held(job):
            return []

        def rank(job: Job) -> tuple[int, float]:
            return dialect.queue_rank(job), id_order(job.id)

        return [
            QueuePosition(partition, bisect_left(line, rank(job), key=rank) + 1, len(line))
            for partition in (job.partition or "").split(",")
            if (line := self.lines.get((job.scheduler, job.cluster, partition)))
        ]


def offered_gpus(schedule: Schedule) -> Offered | None:
    """Returns the GPU types that each partition offers.

    Returns None if a queue is only partly known, since the demand is then unknown.
    """
    if any(
        each.nodes and not (each.queue and each.queue.has_everybody) for each in schedule.schedulers
    ):
        return None
    offered: dict[PartitionId, set[tuple[str, str]]] = defaultdict(set)
    for node in schedule.nodes:
        types = {(slot.type, slot.shown) for slot in set(node.gpus)}
        for partition in (*node.partitions, ""):
            offered[node.scheduler, node.cluster, partition] |= types
    return dict(offered)


def join_waiting(
    queues: Sequence[tuple[str, Queue]], offered: Offered | None, inventory: Inventory
) -> Waiting:
    whole = [queue for _, queue in queues if queue.has_everybody]
    pending = [job for queue in whole for job in queue.rows if job.state == "PENDING"]
    lines: dict[PartitionId, list[Job]] = defaultdict(list)
    for job in pending:  # a queue is in order already
        dialect = DIALECTS[job.scheduler]
        if job.partition and dialect.has_queue_positions and not dialect.is_held(job):
            for partition in job.partition.split(","):
                lines[job.scheduler, job.cluster, partition].append(job)
    if offered is None:
        return Waiting(None, dict(lines))
    whole_gpus = ((job, job.gpus_by_type) for job in pending)
    fractions = (typed_job(job, inventory, ()) for job in pending if job.gpu_fraction)
    shares = ((job, {part.type: part.gpus or 0}) for job in fractions if (part := job.gpu_fraction))
    return Waiting(_wanted(whole_gpus, offered), dict(lines), _wanted(shares, offered))


def _wanted(asked: Iterable[tuple[Job, Mapping[str, float]]], offered: Offered) -> Wanted:
    """Returns the number of GPUs wanted, by cluster and type.

    A request that names no type counts for a type only if no other type fits it.
    """
    requests: dict[tuple[str, str | None, str, str], float] = defaultdict(int)
    for job, by_type in asked:
        for gpu_type, count in by_type.items():
            where = job.scheduler, job.cluster, job.partition or "", gpu_type
            requests[where] += count * job.unthrottled_tasks
    wanted: dict[tuple[str | None, str], float] = defaultdict(int)
    for (scheduler, cluster, partitions, gpu_type), count in requests.items():
        fitting = {
            shown
            for name in partitions.split(",")
            for offered_type, shown in offered.get((scheduler, cluster, name), ())
            if gpu_type.lower() in (offered_type.lower(), shown.lower(), UNKNOWN_TYPE)
        } or {gpu_type}
        wanted[cluster, fitting.pop() if len(fitting) == 1 else ANY_TYPE] += count
    return dict(wanted)


def _is_a_limit(reason: Finding) -> bool:
    return reason.kind == "limit" or (reason.kind == "never" and reason.brief.startswith("over "))


def jobs_at_limits(queues: Sequence[tuple[str, Queue]]) -> list[Job]:
    """Returns the pending jobs that a limit holds back, other than their array's own throttle."""
    found: list[Job] = []
    for _, queue in queues:
        waiting = [job for job in queue.rows if job.state == "PENDING"]
        one_of_each = {job.reason: job for job in waiting if job.unthrottled_tasks}
        reasons = {reason for reason, job in one_of_each.items() if _is_a_limit(why_waiting(job))}
        found += (job for job in waiting if job.reason in reasons)
    return found


def free_matching_gpus(nodes: Iterable[NodeUse], job: Job) -> int | None:
    """Returns how many free GPUs match the job's GPU types, partitions and features."""
    where = job.scheduler, job.cluster
    uses = [use for use in nodes if (use.node.scheduler, use.node.cluster) == where]
    if not job.gpus or not uses:
        return None
    asked = set(job.gpus_by_type)
    return sum(
        gpu.state == "free"
        and bool(asked & {UNKNOWN_TYPE, gpu.type, use.node.gpus[gpu.slot or 0].type})
        for use in uses
        if suits(use.node, job)
        for gpu in use.gpus
    )


def suits(node: Node, job: Job) -> bool:
    """Returns whether the job's partitions, required nodes and constraint allow this node."""
    if job.partition and not set(job.partition.split(",")) & set(node.partitions):
        return False
    if job.required_nodes and len(job.required_nodes) >= (job.node_count or 1):
        return node.name in job.required_nodes
    return DIALECTS[job.scheduler].meets_constraint(node, job.requests)
