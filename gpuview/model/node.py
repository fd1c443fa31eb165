"""Nodes as their scheduler sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gpuview.model.snapshot import Listing

MAX_GPUS_A_NODE = 4096


class GpuSlot(NamedTuple):
    type: str
    taken: bool
    label: str | None = None  # the site's name for it
    reserved: bool = False  # reserved for others, on a node that is otherwise open
    shards: int = 0  # how many of each kind of share it is divided into
    mps: int = 0

    @property
    def shown(self) -> str:
        return self.label or self.type


NodeId = tuple[str | None, str]  # its cluster and its name: two clusters may both have a gpu01


class Node(NamedTuple):
    name: str
    hostname: str
    state: str
    scheduler: str | None  # None for a node that only a reading knows of
    cluster: str | None = None
    in_my_cluster: bool = True  # whether it is in the cluster that this host belongs to
    in_service: bool = True
    reserved: bool = False
    reserved_at: float | None = None  # when the reservation of the node or of its GPUs began
    planned: bool = False  # whether the scheduler has earmarked it for a pending job
    powering_down: bool = False
    reason: str | None = None
    reason_by: str | None = None
    reason_at: float | None = None
    partitions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    gpus: tuple[GpuSlot, ...] = ()  # in the scheduler's order
    indexed: bool = True  # False if the scheduler says how many GPUs are taken, but not which
    threads_per_core: int = 1
    cpus_total: int | None = None
    cpus_free: int | None = None
    cpus_used: int | None = None
    mem_total_bytes: int | None = None
    mem_free_bytes: int | None = None

    @property
    def id(self) -> NodeId:
        return self.cluster, self.name


class HasNodes(Protocol):
    @property
    def nodes(self) -> Sequence[Node]: ...


@dataclass(frozen=True)
class NodeListing(Listing[Node]):
    @property
    def nodes(self) -> Sequence[Node]:
        return self.rows


class NodeDetails(NamedTuple):
    """The facts about one node that the scheduler's list of nodes leaves out."""

    system_cpus: int = 0  # set aside for the system, so that jobs cannot use them
    system_mem_bytes: int = 0
    owner: str | None = None  # the one user whose jobs it takes for now
