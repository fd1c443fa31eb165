"""Nodes as their scheduler sees them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from gpuview.model.snapshot import Listing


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
    scheduler: str | None  # None for a node that only a reading knows of
    cluster: str | None = None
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


class HasNodes(Protocol):
    @property
    def nodes(self) -> Sequence[Node]: ...


class NodeListing(Listing[Node]):
    @property
    def nodes(self) -> Sequence[Node]:
        return self.rows


class Partition(NamedTuple):
    name: str
    open_to_me: bool
    limit_s: float | None = None


Partitions = Mapping[str, Partition]
