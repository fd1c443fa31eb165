"""Works out how much of a node a reservation takes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import HasNodes, Node
from gpuview.model.partition import Reservation

# A reservation with more than this share of its nodes' CPUs takes the nodes whole. The share is
# below 1 because CPUs that are kept for the system may not be counted.
WHOLE_FROM = 0.75

ReservationsByNode = Mapping[str, Sequence[Reservation]]


class Unused(NamedTuple):
    """The CPUs and GPUs that a reservation has on one node, less those that its jobs have taken."""

    cpus: int
    gpus: Mapping[str, int]  # by the scheduler's type


def by_node(reservations: Iterable[Reservation], nodes: HasNodes | None) -> ReservationsByNode:
    """Returns the reservations that cover each node, by the node's name."""
    found = defaultdict(list)
    by_name = {node.name: node for node in nodes.nodes} if nodes else {}
    for reservation in reservations:
        reservation = _with_cores(reservation, by_name)
        for name in reservation.nodes:
            found[name].append(reservation)
    return dict(found)


def _with_cores(reservation: Reservation, by_name: Mapping[str, Node]) -> Reservation:
    """Returns the reservation with its cores estimated, if it takes only a part of its nodes.

    Slurm 22.05 may not list the cores. Then only a low CPU count shows that the reservation is of
    cores and not of whole nodes.
    """
    nodes = [by_name[name] for name in reservation.nodes if name in by_name]
    cpus = reservation.cpus or math.inf
    if reservation.cores or cpus > WHOLE_FROM * sum(node.cpus_total or 0 for node in nodes):
        return reservation
    each = cpus / len(reservation.nodes)
    return reservation._replace(cores={n.name: math.ceil(each / n.threads_per_core) for n in nodes})


def unused_part(reservation: Reservation, node: Node, jobs: Sequence[Job]) -> Unused | None:
    """Returns the reservation's unused CPUs and GPUs here, or None if it takes the whole node."""
    if node.name not in reservation.cores:
        return None
    own_jobs = [job for job in jobs if job.reservation == reservation.name]
    cpus = reservation.cores[node.name] * node.threads_per_core
    cpus -= sum(math.ceil((job.cpus or 0) / len(job.nodes)) for job in own_jobs)
    held = {at for job in own_jobs for at in job.gpu_indices.get(node.name, ())}
    # Where its jobs' GPU indices are unknown, any of the node's taken GPUs stand in for them.
    unnamed = sum(job.gpus or 0 for job in own_jobs if not job.gpu_indices and len(job.nodes) == 1)
    held.update(
        [at for at, slot in enumerate(node.gpus) if slot.taken and at not in held][:unnamed]
    )
    left = Counter({name.lower(): n for name, n in reservation.gpus.items()})
    gpus = Counter[str]()
    # If a reservation names no GPU type, Slurm does not say which GPUs it has.
    for at, slot in sorted(enumerate(node.gpus), key=lambda pair: pair[0] not in held):
        named = next((name for name in (slot.type.lower(), UNKNOWN_TYPE) if left[name]), None)
        if named and (at in held or not slot.taken):
            left[named] -= 1
            gpus[slot.type] += at not in held
    return Unused(max(0, cpus), +gpus)


def reserved_for_others(
    node: Node, reservations: Sequence[Reservation], jobs: Sequence[Job], now: float
) -> Node:
    """Returns the node, marked as reserved only where an active reservation keeps me out.

    Slurm calls a node reserved even if only one of its cores is, or if the reservation is mine.
    """
    if not (active := [each for each in reservations if each.start <= now < each.end]):
        return node
    others = [each for each in active if not each.is_mine]
    parts = [unused_part(each, node, jobs) for each in others]
    left = sum((Counter(part.gpus) for part in parts if part), Counter[str]())
    slots = []
    for slot in node.gpus:
        is_reserved = not slot.taken and left[slot.type] > 0
        left[slot.type] -= is_reserved
        slots.append(slot._replace(reserved=is_reserved))
    since = max((each.start for each in others), default=None)
    return node._replace(reserved=None in parts, reserved_at=since, gpus=tuple(slots))
