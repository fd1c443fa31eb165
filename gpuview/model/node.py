"""Nodes as their scheduler sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.job import Queue, Scheduler, Share


class GpuSlot(NamedTuple):
    type: str
    taken: bool
    label: str | None = None  # the site's name for it

    @property
    def shown(self) -> str:
        return self.label or self.type


class Node(NamedTuple):
    name: str
    hostname: str
    state: str
    scheduler: Scheduler | None = "slurm"
    in_service: bool = True
    reserved: bool = False
    reason: str | None = None
    partitions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    gpus: tuple[GpuSlot, ...] = ()  # in the scheduler's order
    indexed: bool = True  # False where it says how many GPUs are taken, but not which
    gpus_reserved: int = 0  # unused, but set aside on a node that is otherwise open
    cpus_total: int | None = None
    cpus_free: int | None = None
    mem_total_bytes: int | None = None
    mem_free_bytes: int | None = None


class Partition(NamedTuple):
    name: str
    open_to_me: bool
    limit_s: float | None = None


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
    ram_bytes: int | None = None
    slots_total: int | None = None
    mem_total_bytes: int | None = None
    gpus_total: int | None = None
    queues: tuple[QueueInstance, ...] = ()
    reservations: tuple[Reservation, ...] = ()

    @property
    def in_service(self) -> bool:
        return any(queue.accepts_jobs for queue in self.queues)


@dataclass(frozen=True, eq=False)
class Grid(Queue):
    """One reading of a Grid Engine cell: its jobs are the rows."""

    hosts: tuple[Host, ...] = ()
    missing: tuple[str, ...] = ()  # what this site does not count, in words


Partitions = Mapping[str, Partition]
