"""Grid Engine's hosts and queues, and what their jobs hold of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from gpuview.model.job import UNKNOWN_TYPE, Job, Queue, Share
from gpuview.model.node import GpuSlot, Node
from gpuview.model.units import known_total, percent, total
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE


class QueueInstance(NamedTuple):
    name: str
    states: tuple[str, ...]  # in words; none when all is well
    accepts_jobs: bool
    slots_used: int
    slots_reserved: int
    slots_total: int


class Reservation(NamedTuple):
    """The part of a running advance reservation that lies on one host."""

    id: str
    name: str
    owner: str
    end: float | None
    share: Share


class Host(NamedTuple):
    """A Grid Engine execution host. A total is None where it is not a consumable."""

    name: str
    state: str
    load: float | None = None
    cpus: int | None = None
    slots_total: int | None = None
    mem_total_bytes: int | None = None
    gpus_total: int | None = None
    queues: tuple[QueueInstance, ...] = ()
    reservations: tuple[Reservation, ...] = ()

    @property
    def in_service(self) -> bool:
        return any(queue.accepts_jobs for queue in self.queues)


class HostUse(NamedTuple):
    host: Host
    holdings: tuple[tuple[Job, Share], ...]
    slots_reserved: int  # set aside and not in use, so that a job in a reservation counts once
    gpus_reserved: int
    slots_of_others: int = 0  # of the jobs that a filter has left out

    @property
    def jobs(self) -> tuple[Job, ...]:
        return tuple({job.id: job for job, _ in self.holdings}.values())

    @property
    def slots_used(self) -> int:
        return sum(share.slots for _, share in self.holdings)

    @property
    def slots_free(self) -> int | None:
        """Returns the free slots in the host's open queues, capped by the host's slot limit."""
        queues = [queue for queue in self.host.queues if queue.accepts_jobs]
        in_queues = sum(max(0, queue.slots_total - queue.slots_used) for queue in queues)
        if self.host.slots_total is None:
            return max(0, in_queues - self.slots_reserved)
        on_host = self.host.slots_total - self.slots_used - self.slots_of_others
        return max(0, min(in_queues, on_host) - self.slots_reserved)

    @property
    def gpus_used(self) -> int | None:
        if self.host.gpus_total is None:
            return None
        used: dict[str, float] = {}
        for _, share in self.holdings:
            if share.gpus is None:
                return None
            used[share.host] = used.get(share.host, 0) + share.gpus
        return sum(map(_whole_gpus, used.values()))

    @property
    def mem_requested_bytes(self) -> int | None:
        return total(share.mem_bytes for _, share in self.holdings)

    @property
    def mem_used_bytes(self) -> int | None:
        """Returns the memory that the jobs use. A job too new to have a figure adds nothing."""
        known = [used for _, share in self.holdings if (used := share.mem_used_bytes) is not None]
        return sum(known) if known or not self.holdings else None

    @property
    def efficiency_pct(self) -> float | None:
        return percent(self.mem_used_bytes, self.mem_requested_bytes)


@dataclass(frozen=True)
class Grid(Queue):
    """One reading of a Grid Engine cell. Its rows are the jobs."""

    hosts: tuple[Host, ...] = ()
    missing: tuple[str, ...] = ()  # what this site does not count, in words

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.nodes

    @cached_property
    def uses(self) -> tuple[HostUse, ...]:
        return tuple(_host_use(host, self.by_node.get(host.name, ())) for host in self.hosts)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(map(_as_node, self.uses))


def _whole_gpus(amount: float) -> int:
    """Rounds an amount of GPUs up, since a GPU that is partly taken is not free."""
    return math.ceil(round(amount, 2))


def _host_use(host: Host, jobs: Sequence[Job]) -> HostUse:
    holdings = tuple(
        (job, share) for job in jobs for share in job.shares if share.host == host.name
    )
    inside = [share for job, share in holdings if job.reservation]
    slots = sum(queue.slots_reserved for queue in host.queues) - sum(s.slots for s in inside)
    gpus = sum(reservation.share.gpus or 0 for reservation in host.reservations)
    gpus -= sum(share.gpus or 0 for share in inside)
    return HostUse(host, holdings, max(0, slots), max(0, _whole_gpus(gpus)))


def all_hosts(uses: Sequence[HostUse]) -> HostUse:
    """Returns the hosts summed into one. A host that takes no jobs adds only what is in use."""
    open_hosts = [use.host for use in uses if use.host.in_service]
    closed = [use for use in uses if not use.host.in_service]

    def capacity(offered: Iterable[int | None], held: Iterable[int | None]) -> int | None:
        return total([*offered, *held])

    loads = [use.host.load for use in uses]
    whole = Host(
        "total",
        "in service",
        load=known_total(loads),
        slots_total=capacity((h.slots_total for h in open_hosts), (u.slots_used for u in closed)),
        mem_total_bytes=capacity(
            (h.mem_total_bytes for h in open_hosts), (u.mem_requested_bytes for u in closed)
        ),
        gpus_total=capacity((h.gpus_total for h in open_hosts), (u.gpus_used for u in closed)),
        queues=tuple({q.name: q for h in open_hosts for q in h.queues if q.accepts_jobs}.values()),
    )
    return HostUse(
        whole,
        tuple(holding for use in uses for holding in use.holdings),
        sum(use.slots_reserved for use in uses if use.host.in_service),
        sum(use.gpus_reserved for use in uses if use.host.in_service),
    )


def _named_gpus(use: HostUse) -> set[int]:
    indices = (at for job in use.jobs for at in job.gpu_indices.get(use.host.name, ()))
    return {at for at in indices if at < (use.host.gpus_total or 0)}


def _as_node(use: HostUse) -> Node:
    """Converts a host into a Node.

    Grid Engine knows no GPU types, and says which GPUs are taken only if they are a resource map.
    """
    host = use.host
    requested = use.mem_requested_bytes
    memory = host.mem_total_bytes
    count = host.gpus_total or 0
    named = _named_gpus(use)
    unnamed = (at for at in range(count) if at not in named)
    taken = named | set(islice(unnamed, max(0, (use.gpus_used or 0) - len(named))))
    reserved = set(islice(unnamed, use.gpus_reserved))
    return Node(
        name=host.name,
        hostname=host.name,
        state=host.state,
        scheduler=GRID_ENGINE.name,
        in_service=host.in_service,
        partitions=tuple(queue.name for queue in host.queues),
        gpus=tuple(
            GpuSlot(UNKNOWN_TYPE, at in taken, reserved=at in reserved) for at in range(count)
        ),
        indexed=bool(named) and named == taken,
        cpus_total=host.slots_total,
        cpus_free=use.slots_free,
        mem_total_bytes=memory,
        mem_free_bytes=None if memory is None or requested is None else max(0, memory - requested),
    )
