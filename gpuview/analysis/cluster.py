"""Every GPU of every node: what the scheduler says of it, and any reading."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from gpuview.analysis.gpus import GpuState, HeldGpu
from gpuview.analysis.readings import GpusByNode, changed_nodes
from gpuview.analysis.schedule import Schedule
from gpuview.model.gpu import Gpu
from gpuview.model.job import Job
from gpuview.model.node import Node, Partitions


class NodeUse(NamedTuple):
    node: Node
    gpus: tuple[HeldGpu, ...]
    jobs: tuple[Job, ...]  # those that hold GPUs here
    obstacle: str | None  # why a job could not get its free GPUs
    partitions: tuple[str, ...]  # those that are not closed to me, the longest time limit first

    @property
    def free(self) -> int:
        return sum(gpu.state == "free" for gpu in self.gpus)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gpu.type for gpu in self.gpus))

    @property
    def users(self) -> tuple[str, ...]:
        holders = (user for gpu in self.gpus for user in gpu.users)
        return tuple(dict.fromkeys((*holders, *(job.user for job in self.jobs))))


@dataclass(frozen=True, eq=False, repr=False)
class GpuNodes:
    """Every node that has GPUs, with their holders and readings."""

    rows: tuple[NodeUse, ...] = ()  # the schedulers' nodes, then those that only a reading knows
    allocations: Sequence[NodeUse] = ()  # the schedulers' nodes without readings
    readings: GpusByNode = field(default_factory=dict)

    @property
    def gpus(self) -> list[HeldGpu]:
        return [gpu for use in self.rows for gpu in use.gpus]

    def updated(
        self,
        schedule: Schedule,
        allocations: Sequence[NodeUse],
        readings: GpusByNode,
        silent: GpusByNode,
    ) -> "GpuNodes":
        """A node's row is kept unless its allocation or its readings have changed."""
        before = self if allocations is self.allocations else GpuNodes(tuple(allocations))
        changed = changed_nodes(before.readings, readings)
        unclaimed, rows = dict(readings), []
        for allocation, row in zip(allocations, before.rows, strict=False):
            gpus = unclaimed.pop(allocation.node.name, ())
            if allocation.node.name in changed:
                row = allocation._replace(gpus=_with_readings(allocation.gpus, gpus))
            rows.append(row)
        for name, gpus in sorted(unclaimed.items()):
            # A login node's own GPU is not one that a job could get.
            if schedule.has_no_scheduler or (gpus[0].report and gpus[0].report.named_by_user):
                rows.append(_unscheduled_node(name, gpus))
        listed = {row.node.name for row in rows}
        rows += (_silent_node(name, gpus) for name, gpus in silent.items() if name not in listed)
        return GpuNodes(tuple(rows), allocations, readings)


def _unscheduled_node(name: str, gpus: Sequence[HeldGpu]) -> NodeUse:
    units = tuple(gpu for gpu in gpus if not gpu.reading.slices)
    return NodeUse(Node(name, name, "ok", scheduler=None), units, (), None, ())


def _silent_node(name: str, gpus: Sequence[HeldGpu]) -> NodeUse:
    node = Node(name, name, "not answering", scheduler=None, in_service=False)
    down = (HeldGpu(name, _unmeasured(gpu.reading.index), "down", gpu.type) for gpu in gpus)
    return NodeUse(node, tuple(down), (), None, ())


def join_allocations(schedule: Schedule) -> list[NodeUse]:
    """The nodes that have GPUs, with the jobs that were given them."""
    uses = []
    for node in schedule.nodes:
        if node.gpus and node.scheduler:
            jobs = tuple(job for job in schedule.jobs_on(node) if _has_gpus_on(job, node))
            partitions = _open_partitions(node, schedule.schedulers[node.scheduler].partitions)
            gpus = tuple(_allocated(node, jobs))
            uses.append(NodeUse(node, gpus, jobs, _obstacle(node, partitions), partitions))
    return uses


def _has_gpus_on(job: Job, node: Node) -> bool:
    if job.shares:
        return any(share.gpus for share in job.shares if share.host == node.name)
    return node.name in job.gpu_indices if job.gpu_indices else bool(job.gpus)


@cache
def _unmeasured(index: int) -> Gpu:
    return Gpu(index)


def _allocated(node: Node, jobs: Sequence[Job]) -> Iterator[HeldGpu]:
    """The node's record decides what is taken, since it counts private jobs too."""
    holders: dict[int, list[Job]] = {}
    counted = [
        job
        for job in jobs
        for share in job.shares
        if share.host == node.name
        for _ in range(share.gpus or 0)
    ]
    for index, job in enumerate(counted):
        holders[index] = [job]
    for job in jobs:
        for index in job.gpu_indices.get(node.name, ()):
            holders.setdefault(index, []).append(job)
    set_aside = node.gpus_reserved
    for index, slot in enumerate(node.gpus):
        held_by = tuple(holders.get(index, ())) if slot.taken else ()
        state: GpuState = "free"
        if slot.taken:
            state = "used"
        elif not node.in_service:
            state = "down"
        elif node.reserved or set_aside > 0:
            state, set_aside = "reserved", set_aside - 1
        yield HeldGpu(
            node.name,
            _unmeasured(index),
            state,
            slot.shown,
            held_by,
            job_ids=tuple(job.id for job in held_by),
            users=tuple(dict.fromkeys(job.user for job in held_by)),
            slot=index,
            inferred=slot.taken and not node.indexed,
        )


def _with_readings(
    allocated: Sequence[HeldGpu], measured: Sequence[HeldGpu]
) -> tuple[HeldGpu, ...]:
    """Readings add figures and findings. The scheduler still decides what is free."""
    by_slot = {gpu.slot: gpu for gpu in measured if gpu.slot is not None}
    units = [gpu for gpu in measured if not gpu.reading.slices]
    if not by_slot and len(units) == len(allocated):
        # The scheduler only counts, so its taken GPUs must be the ones in use.
        in_use_first = sorted(units, key=lambda gpu: gpu.state not in ("used", "idle"))
        taken_first = sorted(allocated, key=lambda gpu: gpu.state != "used")
        by_slot = {slot.slot or 0: gpu for slot, gpu in zip(taken_first, in_use_first, strict=True)}
    return tuple(
        _with_reading(gpu, by_slot[gpu.slot]) if gpu.slot in by_slot else gpu for gpu in allocated
    )


def _with_reading(gpu: HeldGpu, here: HeldGpu) -> HeldGpu:
    overrules = here.state == "lost" or (here.state == "idle" and gpu.state == "used")
    holder = here if gpu.state == "used" and here.users else gpu
    if here.state != "lost" and not here.was_read_during(holder.jobs):
        return gpu
    return here._replace(
        state=here.state if overrules else gpu.state,
        type=gpu.type,
        jobs=holder.jobs,
        job_ids=holder.job_ids,
        users=holder.users,
        slot=gpu.slot,
        inferred=holder.inferred,
        idle_s=here.idle_s if overrules else None,
    )


def _open_partitions(node: Node, known: Partitions) -> tuple[str, ...]:
    names = [name for name in node.partitions if name not in known or known[name].open_to_me]
    return tuple(
        sorted(names, key=lambda name: -(known[name].limit_s or 0) if name in known else 0)
    )


def _obstacle(node: Node, partitions: Sequence[str]) -> str | None:
    if node.partitions and not partitions:
        return "closed to you"
    if node.cpus_free == 0:
        return "no CPU left"
    return "no memory left" if node.mem_free_bytes == 0 else None
