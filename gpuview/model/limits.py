"""The limits of accounts, QoS and quotas, and how much of each is in use."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuview.model.job import Queue
from gpuview.model.partition import Partition
from gpuview.model.snapshot import Listing
from gpuview.model.units import GIB, HOUR, format_amount, format_size

# The other resources are "cpu", "mem" in bytes, "node", "billing", "gpu" and "gpu:h100".
RUNNING_JOBS = "job"
SUBMITTED_JOBS = "submitted job"

CLOSED = "closed to you"

# What a limit is counted over. A job's own resources are also limited on each "node".
Over = Literal["group", "user", "account", "job", "node"]
# What a limit counts. A budget is used up for good, whereas "running seconds", the remaining time
# of running jobs, are freed again.
Measure = Literal["amount", "minimum", "budget seconds", "running seconds"]


class Limit(NamedTuple):
    scope: Literal["qos", "account", "user", "quota"]
    name: str  # of the QoS, account, user or quota
    over: Over
    measure: Measure
    resource: str
    limit: float
    used: float = 0
    setting: str = ""  # the scheduler's name for it
    promised: float = 0  # the part of a budget's `used` that running jobs have yet to spend

    @property
    def is_shared(self) -> bool:
        """Returns whether several jobs count against the limit together."""
        return self.over not in ("job", "node")

    @property
    def owner(self) -> str:
        return f"{'QoS' if self.scope == 'qos' else self.scope} {self.name}"

    def figure(self, amount: float) -> str:
        """Formats an amount of the limited resource. Amounts of time are shown in hours."""
        if self.measure.endswith("seconds"):
            return format_amount(amount / HOUR / (GIB if self.resource == "mem" else 1))
        return format_size(amount) if self.resource == "mem" else f"{amount:,.0f}"

    @property
    def what(self) -> str:
        """Returns the name of what is limited, such as 'GPU' or 'GPU-hours'."""
        if not self.measure.endswith("seconds"):
            return resource_in_words(self.resource)
        if self.resource == RUNNING_JOBS:
            return "hours"
        return f"{'GB' if self.resource == 'mem' else resource_in_words(self.resource)}-hours"

    @property
    def in_words(self) -> str:
        if self.scope == "quota":
            return f"the {resource_in_words(self.resource)} quota of {self.name}"
        whose = "your" if "user" in (self.over, self.scope) else f"{self.name}'s"
        if self.measure == "budget seconds":
            return f"{whose} budget"
        what = "time" if self.measure == "running seconds" else resource_in_words(self.resource)
        return f"{whose} {what} limit"


class Association(NamedTuple):
    """An account that the current user may charge jobs to."""

    account: str
    partition: str | None = None  # set if the association holds only in that partition
    qos: tuple[str, ...] = ()  # the default one first
    limits: tuple[Limit, ...] = ()  # the user's own; the account's limits apply as well
    fair_share: float | None = None  # from 0 to 1
    priority: float = 0  # what it adds to a job's priority


class Account(NamedTuple):
    lineage: tuple[str, ...]  # the account itself, and then its parents
    limits: tuple[Limit, ...]  # including its parents' limits


class Qos(NamedTuple):
    limits: tuple[Limit, ...] = ()  # per-user limits carry the current user's usage
    used_by_account: Mapping[tuple[str, Measure, str], float] = {}
    overrides_partition_qos: bool = False
    overrides_partition_time: bool = False
    overrides_partition_min_nodes: bool = False
    overrides_partition_max_nodes: bool = False
    limit_factor: float | None = None  # scales the resource limits of its jobs' accounts
    needs_reservation: bool = False
    preempts: frozenset[str] = frozenset()
    priority: float = 0  # what it adds to a job's priority


@dataclass(frozen=True)
class Limits(Listing[Association]):
    """The limits of accounts and QoS. The rows are the user's associations, the default first."""

    accounts: Mapping[str, Account] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    needs_association: bool = False
    weighs_priorities: bool = False  # if False, jobs start in order of submission
    has_submit_plugin: bool = False  # the site's own code may refuse or change a job
    has_topology: bool = False  # the network limits which nodes one job may combine

    def lineage(self, account: str) -> tuple[str, ...]:
        return self.accounts[account].lineage if account in self.accounts else (account,)

    def binding(
        self, partition_qos: str | None, qos: str | None, association: Association
    ) -> tuple[Limit, ...]:
        """Returns the limits that apply to a job with this QoS and association.

        Of two limits on the same thing, the partition's QoS overrides the job's QoS, unless the
        job's is flagged to win. Both override the account.
        """
        account = association.account
        names = [name for name in (partition_qos, qos) if name and name in self.qos]
        if self.qos.get(qos or "", Qos()).overrides_partition_qos:
            names.reverse()
        layers = [tuple(for_account(self.qos[name], account)) for name in names]
        inherited = self.accounts[account].limits if account in self.accounts else ()
        factor = next(filter(None, (self.qos[name].limit_factor for name in names)), 1)
        own = *association.limits, *(each for each in inherited if each.is_shared)
        layers.append(_scaled(own, factor))
        layers.append(_scaled((each for each in inherited if not each.is_shared), factor))
        found: list[Limit] = []
        for layer in layers:
            overridden = {(each.over, each.measure, each.resource) for each in found}
            found += (x for x in layer if (x.over, x.measure, x.resource) not in overridden)
        return tuple(found)


class QueueRules(NamedTuple):
    """What applies to a job of mine in one queue on one host."""

    obstacle: str | None = None
    doubt: str | None = None  # a rule whose effect is unknown, in words
    limits: tuple[Limit, ...] = ()
    limit_s: float = math.inf
    default_mem_bytes: int | None = None


@dataclass(frozen=True)
class RulesByHost(Mapping[str, Partition]):
    """Stands for the partitions of a scheduler whose queues have rules for each host.

    No rule holds for a whole queue, so the mapping is empty.
    """

    has_submit_plugin: bool = False

    @abstractmethod
    def on_hosts(self, queue: Queue) -> Mapping[tuple[str, str], QueueRules]:
        """Returns the rules by queue and host, with what these jobs hold of each limit."""

    def __getitem__(self, name: str) -> Partition:
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def _scaled(limits: Iterable[Limit], factor: float) -> tuple[Limit, ...]:
    return tuple(
        each._replace(limit=int(each.limit * factor))
        if each.setting in ("GrpTRES", "MaxTRESPJ")
        else each
        for each in limits
    )


def for_account(qos: Qos, account: str) -> Iterable[Limit]:
    """Yields the QoS's limits, with this account's usage filled into the per-account ones."""
    for limit in qos.limits:
        if limit.over == "account":
            used = qos.used_by_account.get((account, limit.measure, limit.resource), 0)
            yield limit._replace(used=used)
        else:
            yield limit


def resource_in_words(resource: str) -> str:
    words = {"gpu": "GPU", "cpu": "CPU", "mem": "memory"}
    return words.get(resource, resource.removeprefix("gpu:"))
