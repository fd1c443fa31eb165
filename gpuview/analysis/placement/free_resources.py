"""What a node has left for a job of mine, and until when."""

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
    """It does not name its node, so that nodes that are alike are judged once."""

    gpus: tuple[tuple[str, int], ...]  # by the scheduler's type
    cpus: int | None = None
    mem_bytes: int | None = None
    threads_per_core: int = 1
    is_empty: bool = False
    has_other_users: bool = False
    obstacle: str | None = None
    lasts_s: float = math.inf
    ends_with: str | None = None
    reservation: str | None = None  # that a job has to name
    admission: Admission = Admission()
    # Only where a partition limits the CPUs that its jobs take of a node.
    cpus_taken: int = 0
    cpus_by_partition: tuple[tuple[str | None, int], ...] = ()  # of the jobs that can be seen

    def free_gpus(self, gpu_type: str) -> int:
        """A request that names no type may get GPUs of several."""
        return sum(count for name, count in self.gpus if gpu_type in (name, UNKNOWN_TYPE))


class Claims(NamedTuple):
    """All that has a claim on one node."""

    jobs: Sequence[Job] = ()
    planned: Job | None = None  # the first that the scheduler means to start there
    reservations: Sequence[Reservation] = ()
    details: NodeDetails = NodeDetails()
    has_cpu_limit: bool = False  # in one of its partitions


def vacancies(node: Node, claims: Claims, me: str, now: float) -> Iterator[FreeResources]:
    """Outside all reservations, and then inside each of mine."""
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
    details, planned = claims.details, claims.planned
    others = [job for job in claims.jobs if job.user != me]
    is_empty = not any(slot.taken for slot in node.gpus) and node.cpus_free == node.cpus_total
    vacancy = FreeResources(
        gpus=tuple(Counter(slot.type for slot in node.gpus if not slot.taken).items()),
        cpus=_less(node.cpus_free, details.system_cpus),
        mem_bytes=_less(node.mem_free_bytes, details.system_mem_bytes),
        threads_per_core=node.threads_per_core,
        is_empty=is_empty,
        has_other_users=bool(others) or not (is_empty or claims.jobs),
    )
    if claims.has_cpu_limit:
        vacancy = vacancy._replace(
            cpus_taken=(node.cpus_total or 0) - (node.cpus_free or 0),
            cpus_by_partition=tuple(
                (job.partition, (job.cpus or 0) // len(job.nodes or job.planned_nodes))
                for job in claims.jobs
            ),
        )
    is_owned = details.owner not in (None, me) and not is_empty
    if is_owned or any(job.exclusive == "user" for job in others):
        return vacancy._replace(obstacle="another user's node")
    if node.powering_down:
        return vacancy._replace(obstacle="powering down")
    if planned:
        return _until(vacancy, planned.start or now, f"planned for job {planned.id}", now)
    return vacancy._replace(obstacle="planned for a job") if node.planned else vacancy


def _less(amount: int | None, taken: int) -> int | None:
    return None if amount is None else max(0, amount - taken)


def _until(vacancy: FreeResources, end: float, cause: str, now: float) -> FreeResources:
    """Backfill counts in whole minutes, and submitting takes a moment."""
    lasts_s = end if end == math.inf else ((end - now) // MINUTE - 1) * MINUTE
    if lasts_s >= vacancy.lasts_s:
        return vacancy
    return vacancy._replace(lasts_s=lasts_s, ends_with=cause)


def _without(vacancy: FreeResources, reserved: Unused | None) -> FreeResources | None:
    """None where the reservation takes the whole node."""
    if reserved is None:
        return None
    cpus, gpus = _less(vacancy.cpus, reserved.cpus), Counter(dict(vacancy.gpus))
    gpus.subtract(reserved.gpus)
    obstacle = vacancy.obstacle or ("CPUs reserved" if vacancy.cpus and not cpus else None)
    return vacancy._replace(
        gpus=tuple((+gpus).items()), cpus=cpus, is_empty=False, obstacle=obstacle
    )


def _inside(
    reservation: Reservation, node: Node, claims: Claims, whole: FreeResources, now: float
) -> FreeResources:
    inside = whole._replace(reservation=reservation.name, admission=reservation.admission)
    if (own := unused_part(reservation, node, claims.jobs)) is None:
        return inside
    gpus = Counter(own.gpus if reservation.gpus else dict(whole.gpus))
    for other in () if reservation.gpus else claims.reservations:
        if other.start <= now and (part := unused_part(other, node, claims.jobs)):
            gpus.subtract(part.gpus)
    cpus = own.cpus if whole.cpus is None else min(own.cpus, whole.cpus)
    return inside._replace(gpus=tuple((+gpus).items()), cpus=cpus, is_empty=False)
