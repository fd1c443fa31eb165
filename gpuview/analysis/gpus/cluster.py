"""Joins what the scheduler says of each GPU of every node with that GPU's reading, if any."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import starmap
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import BROKEN, GpuState, HeldGpu
from gpuview.analysis.gpus.offers import Offer, offer, unconditional_offer
from gpuview.analysis.gpus.readings import GpusByNode, changed_nodes
from gpuview.analysis.schedule import Schedule
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu
from gpuview.model.job import Job
from gpuview.model.node import Node


class NodeUse(NamedTuple):
    """A node with its GPUs, the jobs that hold them, and what I could get there."""

    node: Node
    gpus: tuple[HeldGpu, ...]
    jobs: tuple[Job, ...]  # those that hold GPUs here; on a node without any, all its jobs
    offers: tuple[Offer, ...] = ()  # for each type that has free GPUs
    knows_offers: bool = True  # False if some of the site's rules could not be read
    may_preempt: bool = False  # a job of mine could take GPUs from one that runs here
    findings: tuple[Finding, ...] = ()
    unjudged: tuple[str, ...] = ()  # the kinds of finding for which there was no evidence

    @property
    def free(self) -> int:
        return sum(gpu.state == "free" for gpu in self.gpus)

    @property
    def available(self) -> int | None:
        if not self.knows_offers and self.offers:
            return None
        return sum(each.available for each in self.offers)

    @property
    def obstacle(self) -> str | None:
        """Returns why I could not get all of the node's free GPUs, if there is a reason."""
        return next((each.obstacle for each in self.offers if each.obstacle), None)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gpu.type for gpu in self.gpus))

    @property
    def users(self) -> tuple[str, ...]:
        holders = (user for gpu in self.gpus for user in gpu.users)
        return tuple(dict.fromkeys((*holders, *(job.user for job in self.jobs))))


@dataclass(frozen=True, eq=False)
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
        """Returns the nodes joined with these allocations and readings.

        A node's row is reused unless its allocation or its readings have changed.
        """
        before = self if allocations is self.allocations else GpuNodes(tuple(allocations))
        changed = changed_nodes(before.readings, readings)
        unclaimed = dict(readings)
        rows = []
        for allocation, row in zip(allocations, before.rows, strict=False):
            gpus = unclaimed.pop(allocation.node.id, ())
            if allocation.node.id in changed:
                measured = _with_readings(allocation.gpus, gpus)
                row = allocation._replace(
                    gpus=measured, offers=_still_free(allocation.offers, measured)
                )
            rows.append(row)
        for (_, name), gpus in sorted(unclaimed.items(), key=lambda item: item[0][1]):
            # A login node's own GPU is not one that a job could get.
            if schedule.has_no_scheduler or (gpus[0].report and gpus[0].report.named_by_user):
                rows.append(_unscheduled_node(name, gpus))
        listed = {row.node.id for row in rows}
        rows += (
            _silent_node(gpus[0].node, gpus) for key, gpus in silent.items() if key not in listed
        )
        return GpuNodes(tuple(rows), allocations, readings)


def _still_free(offers: Sequence[Offer], gpus: Sequence[HeldGpu]) -> tuple[Offer, ...]:
    """Returns the offers, cut down to the GPUs that are still free once readings are added.

    A reading may show that a GPU is broken, which the scheduler does not know.
    """
    free = _free_by_type(gpus) if offers else Counter()
    kept = []
    for each in offers:
        count = min(each.free, free[each.type])
        free[each.type] -= count
        if count:
            kept.append(each if count == each.free else offer(each.type, count, each.fits))
    return tuple(kept)


def _free_by_type(gpus: Sequence[HeldGpu]) -> Counter[str]:
    return Counter(gpu.type for gpu in gpus if gpu.state == "free")


def _unscheduled_node(name: str, gpus: Sequence[HeldGpu]) -> NodeUse:
    units = tuple(gpu for gpu in gpus if not gpu.reading.slices)
    offers = starmap(unconditional_offer, _free_by_type(units).items())
    return NodeUse(Node(name, name, "ok", scheduler=None), units, (), tuple(offers))


def _silent_node(name: str, gpus: Sequence[HeldGpu]) -> NodeUse:
    node = Node(name, name, "not answering", scheduler=None, in_service=False)
    down = (HeldGpu(name, _unmeasured(gpu.reading.index), "down", gpu.type) for gpu in gpus)
    return NodeUse(node, tuple(down), ())


def join_allocations(schedule: Schedule) -> list[NodeUse]:
    """Returns the nodes that have GPUs, with the jobs to which those GPUs are allocated."""
    uses = []
    for node in schedule.nodes:
        if node.gpus:
            jobs = tuple(job for job in schedule.jobs_on(node) if _has_gpus_on(job, node))
            uses.append(NodeUse(node, tuple(_allocated(node, jobs)), jobs))
    return uses


def _has_gpus_on(job: Job, node: Node) -> bool:
    if job.shares:
        return any(share.gpus for share in job.shares if share.host == node.name)
    return node.name in job.gpu_indices if job.gpu_indices else bool(job.gpus or job.gpu_fraction)


@cache
def _unmeasured(index: int) -> Gpu:
    return Gpu(index)


def _holders(node: Node, jobs: Sequence[Job]) -> Mapping[int, Sequence[Job]]:
    """Returns the jobs that hold each of the node's GPUs, by GPU index.

    If the scheduler only counts GPUs, the taken ones that no job names are assigned to its jobs in
    turn.
    """
    holders: dict[int, list[Job]] = {}
    for job in jobs:
        for index in job.gpu_indices.get(node.name, ()):
            holders.setdefault(index, []).append(job)
    if not node.indexed:
        unnamed = [at for at, slot in enumerate(node.gpus) if slot.taken and at not in holders]
        dealt = 0.0
        for job in (job for job in jobs if node.name not in job.gpu_indices):
            amount = sum(share.gpus or 0 for share in job.shares if share.host == node.name)
            first = math.floor(dealt)
            dealt = round(dealt + amount, 2)
            if amount:
                for index in unnamed[first : math.ceil(dealt)]:
                    holders.setdefault(index, []).append(job)
    return holders


def _allocated(node: Node, jobs: Sequence[Job]) -> Iterator[HeldGpu]:
    """Yields the node's GPUs as the scheduler sees them, without readings.

    The node's record decides what is taken, since it counts private jobs too.
    """
    holders = _holders(node, jobs)
    for index, slot in enumerate(node.gpus):
        held_by = tuple(holders.get(index, ())) if slot.taken else ()
        state: GpuState = "free"
        if slot.taken:
            state = "used"
        elif not node.in_service:
            state = "down"
        elif node.reserved or slot.reserved:
            state = "reserved"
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
            cluster=node.cluster,
        )


def _with_readings(
    allocated: Sequence[HeldGpu], measured: Sequence[HeldGpu]
) -> tuple[HeldGpu, ...]:
    """Returns the allocated GPUs with the figures and findings of their readings.

    The scheduler still decides which GPUs are free.
    """
    by_slot = {gpu.slot: gpu for gpu in measured if gpu.slot is not None}
    units = [gpu for gpu in measured if not gpu.reading.slices]
    if any(gpu.report and gpu.report.of_jobs for gpu in measured):
        by_slot = _assigned_to_job_slots(allocated, units) | by_slot
    elif not by_slot and len(units) == len(allocated):
        # The scheduler only counts, so its taken GPUs must be the ones in use.
        in_use_first = sorted(units, key=lambda gpu: not gpu.is_held)
        taken_first = sorted(allocated, key=lambda gpu: gpu.state != "used")
        by_slot = {slot.slot or 0: gpu for slot, gpu in zip(taken_first, in_use_first, strict=True)}
    return tuple(
        _with_reading(gpu, by_slot[gpu.slot]) if gpu.slot in by_slot else gpu for gpu in allocated
    )


def _assigned_to_job_slots(
    allocated: Sequence[HeldGpu], measured: Sequence[HeldGpu]
) -> dict[int, HeldGpu]:
    """Assigns each reading whose job is known, but not its GPU index, to a slot of that job."""
    placed = {gpu.slot for gpu in measured}
    dealt = {}
    spare = [gpu for gpu in allocated if gpu.slot not in placed]
    for gpu in (gpu for gpu in measured if gpu.slot is None and gpu.job_ids):
        if own := next((each for each in spare if gpu.job_ids[0] in each.job_ids), None):
            spare.remove(own)
            reading = gpu.reading._replace(index=own.reading.index, slice_index=None)
            dealt[own.slot or 0] = gpu._replace(reading=reading)
    return dealt


def _with_reading(gpu: HeldGpu, here: HeldGpu) -> HeldGpu:
    is_unusable = here.state in BROKEN or (here.state == "down" and gpu.state != "used")
    may_be_broken = bool(here.reading.health.old_fatal_xid) and gpu.state == "free"
    overrules = is_unusable or may_be_broken or (here.state == "idle" and gpu.state == "used")
    holder = here if gpu.state == "used" and here.users else gpu
    if not is_unusable and not here.was_read_during(holder.jobs):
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
