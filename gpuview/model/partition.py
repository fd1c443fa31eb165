"""Partitions and reservations: who may run where, and which defaults apply."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class AccessList(NamedTuple):
    allowed: frozenset[str] | None = None  # None allows every name that is not denied
    denied: frozenset[str] = frozenset()

    def admits(self, *names: str) -> bool:
        """Returns whether one of the names is allowed and none is denied.

        The names are those of one account and its parents, or of one user's groups.
        """
        is_allowed = self.allowed is None or not self.allowed.isdisjoint(names)
        return is_allowed and self.denied.isdisjoint(names)


class Defaults(NamedTuple):
    """The resources that a job gets if it asks only for GPUs."""

    cpus_per_gpu: int | None = None
    mem_per_gpu_bytes: int | None = None
    mem_per_cpu_bytes: int | None = None
    mem_per_node_bytes: int | None = None
    takes_all_memory: bool = False  # applies when none of the memory defaults is set
    time_s: float | None = None


class Partition(NamedTuple):
    name: str
    open_to_me: bool = True  # judged by the partition's state and its allowed groups
    limit_s: float | None = None
    accounts: AccessList = AccessList()
    admits_subaccounts: bool = False
    qos_names: AccessList = AccessList()
    qos: str | None = None  # the QoS whose limits hold for all the partition's jobs
    defaults: Defaults = Defaults()
    billing_weights: tuple[tuple[str, float], ...] = ()
    bills_largest: bool = False  # whether it bills the largest weighted resource, not the sum
    adds_gpus_to_largest: bool = False
    min_nodes: int = 0
    max_nodes: int | None = None
    max_cpus_per_node: int | None = None  # for all its jobs there together
    max_mem_per_node_bytes: int | None = None
    max_mem_per_cpu_bytes: int | None = None  # a job that asks for more is given more CPUs
    tier: int = 0  # jobs in a higher tier go first
    priority: float = 0  # what it adds to a job's priority
    needs_reservation: bool = False
    gives_whole_nodes: bool = False
    one_user_a_node: bool = False
    shares_cpus: bool = False
    backfills: bool = True  # a later job may start while an earlier one waits
    preempts: frozenset[str] = frozenset()  # the partitions whose jobs it may preempt


Partitions = Mapping[str, Partition]


class Admission(NamedTuple):
    """The accounts, QoS and partitions with which a job may use a reservation."""

    accounts: AccessList = AccessList()
    qos_names: AccessList = AccessList()
    partitions: AccessList = AccessList()

    def admits(self, lineage: Sequence[str], qos: str, partition: str) -> bool:
        """Returns whether a job that is submitted in this way may use the reservation.

        `lineage` is the job's account and that account's parents.
        """
        is_account = self.accounts.admits(*lineage)
        return is_account and self.qos_names.admits(qos) and self.partitions.admits(partition)


class Reservation(NamedTuple):
    name: str
    start: float
    end: float = math.inf
    nodes: tuple[str, ...] = ()
    cores: Mapping[str, int] = {}  # by node, for the nodes that are only partly reserved
    cpus: int | None = None  # on all its nodes together
    gpus: Mapping[str, int] = {}  # by type, on each partly reserved node
    is_maintenance: bool = False
    is_mine: bool = False
    admission: Admission = Admission()
    owners: tuple[str, ...] = ()  # users, groups and accounts; '-name' means all but that one

    @property
    def title(self) -> str:
        return "maintenance" if self.is_maintenance else f"reservation {self.name}"


class Submission(NamedTuple):
    """Where and how a job is submitted. None stands for the default."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None

    @property
    def is_plain(self) -> bool:
        return not (self.account or self.qos or self.reservation)
