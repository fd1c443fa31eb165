"""Works out what a node has left for a job of mine, and for how long."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from gpuview.analysis.reservations import Unused, unused_part
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import Node, NodeDetails
from gpuview.model.partition import Admission, Reservation
from gpuview.model.units import MINUTE


class FreeResources(NamedTuple):
    """The GPUs, CPUs and memory that a job of mine could use on one node, and for how long.

    It does not name its node, so that nodes that are alike are judged only once.
    """

    gpus: tuple[tuple[str, int], ...]  # by the scheduler's type
    cpus: int | None = None
    mem_bytes: int | None = None
    threads_per_core: int = 1
    is_empty: bool = False
    has_other_users: bool = False
    obstacle: str | None = None
    lasts_s: float = math.inf
    ends_with: str | None = None
    reservation: str | None = None  # the reservation that a job must name to use them
    admission: Admission = Admission()
    # These two are set only where a partition limits the CPUs that its jobs take of a node.
    cpus_taken: int = 0
    cpus_by_partition: tuple[tuple[str | None, int], ...] = ()  # of the jobs that can be seen

    def free_gpus(self, gpu_type: str) -> int:
        """Returns the number of free GPUs of this type, or of all types if the type is unknown."""
        return sum(count for name, count in self.gpus if gpu_type in (name, UNKNOWN_TYPE))


class Claims(NamedTuple):
    """The jobs, reservations and settings that have a claim on one node."""

    jobs: Sequence[Job] = ()
    planned: Job | None = None  # the first job that the scheduler means to start there
    reservations: Sequence[Reservation] = ()
    details: NodeDetails = NodeDetails()
    has_cpu_limit: bool = False  # one of its partitions limits the CPUs per node


def vacancies(node: Node, claims: Claims, me: str, now: float) -> Iterator[FreeResources]:
    """Yields what the node has free outside all reservations, then in each active one of mine."""
    whole = _unallocated(node, claims, me, now)
    by_start = sorted(
        (each for each in claims.reservations if each.end > now), key=attrgetter("start")
    )
    outside: FreeResources | None = whole
    for reservation in by_start:
        if outside and reservation.start > now:
            yield _until(outside, reservation.start, reservation.title, now)
        if outside:
            outside = _without(outside, unused_part(reservation, node, claims.jobs))
    yield from [outside] if outside else ()
    for reservation in by_start:
        if reservation.is_mine and reservation.start <= now:
            inside = _inside(reservation, node, claims, whole, now)
            ends = [(reservation.end, f"end of {reservation.title}")]
            ends += (
                (each.start, each.title)
                for each in by_start
                if each.start > now and each.is_maintenance
            )
            yield _until(inside, *min(ends), now)


def _unallocated(node: Node, claims: Claims, me: str, now: float) -> FreeResources:
    details = claims.details
    planned = claims.planned
    others = [job for job in claims.jobs if job.user != me]
    is_empty = not any(slot.taken for slot in node.gpus) and node.cpus_free == node.cpus_total
    free_resources = FreeResources(
        gpus=tuple(Counter(slot.type for slot in node.gpus if not slot.taken).items()),
        cpus=_less(node.cpus_free, details.system_cpus),
        mem_bytes=_less(node.mem_free_bytes, details.system_mem_bytes),
        threads_per_core=node.threads_per_core,
        is_empty=is_empty,
        has_other_users=bool(others) or not (is_empty or claims.jobs),
    )
    if claims.has_cpu_limit:
        free_resources = free_resources._replace(
            cpus_taken=(node.cpus_total or 0) - (node.cpus_free or 0),
            cpus_by_partition=tuple(
                (job.partition, (job.cpus or 0) // len(job.nodes or job.planned_nodes))
                for job in claims.jobs
            ),
        )
    is_owned = details.owner not in (None, me) and not is_empty
    if is_owned or any(job.exclusive == "user" for job in others):
        return free_resources._replace(obstacle="another user's node")
    if node.powering_down:
        return free_resources._replace(obstacle="powering down")
    if planned:
        return _until(free_resources, planned.start or now, f"planned for job {planned.id}", now)
    return free_resources._replace(obstacle="planned for a job") if node.planned else free_resources


def _less(amount: int | None, taken: int) -> int | None:
    return None if amount is None else max(0, amount - taken)


def _until(free_resources: FreeResources, end: float, cause: str, now: float) -> FreeResources:
    """Returns the free resources, limited to the time that is left before `end`.

    Backfill counts in whole minutes, and one minute is taken off because submitting takes a moment.
    """
    lasts_s = end if end == math.inf else ((end - now) // MINUTE - 1) * MINUTE
    if lasts_s >= free_resources.lasts_s:
        return free_resources
    return free_resources._replace(lasts_s=lasts_s, ends_with=cause)


def _without(free_resources: FreeResources, reserved: Unused | None) -> FreeResources | None:
    """Returns the free resources less a reservation's part; None if it takes the whole node."""
    if reserved is None:
        return None
    cpus = _less(free_resources.cpus, reserved.cpus)
    gpus = Counter(dict(free_resources.gpus))
    gpus.subtract(reserved.gpus)
    obstacle = free_resources.obstacle or (
        "CPUs reserved" if free_resources.cpus and not cpus else None
    )
    return free_resources._replace(
        gpus=tuple((+gpus).items()), cpus=cpus, is_empty=False, obstacle=obstacle
    )


def _inside(
    reservation: Reservation, node: Node, claims: Claims, whole: FreeResources, now: float
) -> FreeResources:
    """Returns the node's free resources for a job that runs in this reservation."""
    inside = whole._replace(reservation=reservation.name, admission=reservation.admission)
    if (own := unused_part(reservation, node, claims.jobs)) is None:
        return inside
    gpus = Counter(own.gpus if reservation.gpus else dict(whole.gpus))
    if not reservation.gpus:
        for other in claims.reservations:
            if other.start <= now and (part := unused_part(other, node, claims.jobs)):
                gpus.subtract(part.gpus)
    cpus = own.cpus if whole.cpus is None else min(own.cpus, whole.cpus)
    return inside._replace(gpus=tuple((+gpus).items()), cpus=cpus, is_empty=False)
