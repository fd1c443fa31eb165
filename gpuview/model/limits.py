"""The limits of accounts and QoS, and how much of each is in use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuview.model.snapshot import Listing
from gpuview.model.units import GIB, HOUR, format_amount, format_size

# The other resources are "cpu", "mem" in bytes, "node", "billing", "gpu" and "gpu:h100".
RUNNING_JOBS, SUBMITTED_JOBS = "job", "submitted job"

# What a limit is counted over. A job's own resources are also limited on each "node".
Over = Literal["group", "user", "account", "job", "node"]
# What it counts. A budget is used up for good; the remaining time of running jobs comes back.
Measure = Literal["amount", "minimum", "budget seconds", "running seconds"]


class Limit(NamedTuple):
    scope: Literal["qos", "account", "user"]
    name: str  # of that
    over: Over
    measure: Measure
    resource: str
    limit: float
    used: float = 0
    setting: str = ""  # the scheduler's name for it
    promised: float = 0  # of a budget's use, what running jobs may still take

    @property
    def is_shared(self) -> bool:
        """Whether several jobs count against it."""
        return self.over not in ("job", "node")

    @property
    def owner(self) -> str:
        return f"{'QoS' if self.scope == 'qos' else self.scope} {self.name}"

    def figure(self, amount: float) -> str:
        """A limit on time is told in hours."""
        if self.measure.endswith("seconds"):
            return format_amount(amount / HOUR / (GIB if self.resource == "mem" else 1))
        return format_size(amount) if self.resource == "mem" else f"{amount:,.0f}"

    @property
    def what(self) -> str:
        """Such as 'GPU' or 'GPU-hours'."""
        if not self.measure.endswith("seconds"):
            return resource_in_words(self.resource)
        if self.resource == RUNNING_JOBS:
            return "hours"
        return f"{'GB' if self.resource == 'mem' else resource_in_words(self.resource)}-hours"

    @property
    def in_words(self) -> str:
        whose = "your" if "user" in (self.over, self.scope) else f"{self.name}'s"
        if self.measure == "budget seconds":
            return f"{whose} budget"
        what = "time" if self.measure == "running seconds" else resource_in_words(self.resource)
        return f"{whose} {what} limit"


class Association(NamedTuple):
    """An account that I may charge."""

    account: str
    partition: str | None = None  # if it holds only there
    qos: tuple[str, ...] = ()  # the default one first
    limits: tuple[Limit, ...] = ()  # my own; those of the account come on top
    fair_share: float | None = None  # from 0 to 1
    priority: float = 0  # that it adds to a job's


class Account(NamedTuple):
    lineage: tuple[str, ...]  # itself, and then its parents
    limits: tuple[Limit, ...]  # with those of its parents


class Qos(NamedTuple):
    limits: tuple[Limit, ...] = ()  # those for each user have my own use
    used_by_account: Mapping[tuple[str, Measure, str], float] = {}
    overrides_partition_qos: bool = False
    overrides_partition_time: bool = False
    overrides_partition_min_nodes: bool = False
    overrides_partition_max_nodes: bool = False
    limit_factor: float | None = None  # multiplies the limits on amounts of its jobs' accounts
    needs_reservation: bool = False
    preempts: frozenset[str] = frozenset()
    priority: float = 0  # that it adds to a job's


@dataclass(frozen=True)
class Limits(Listing[Association]):
    """Its rows are my associations, the default one first."""

    accounts: Mapping[str, Account] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    needs_association: bool = False
    weighs_priorities: bool = False  # otherwise jobs go in the order in which they came

    def lineage(self, account: str) -> tuple[str, ...]:
        return self.accounts[account].lineage if account in self.accounts else (account,)

    def binding(
        self, partition_qos: str | None, qos: str | None, association: Association
    ) -> tuple[Limit, ...]:
        """A partition's QoS overrides the like limits of a job's, and both those of an account."""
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


def _scaled(limits: Iterable[Limit], factor: float) -> tuple[Limit, ...]:
    return tuple(
        each._replace(limit=int(each.limit * factor))
        if each.setting in ("GrpTRES", "MaxTRESPJ")
        else each
        for each in limits
    )


def for_account(qos: Qos, account: str) -> Iterable[Limit]:
    for limit in qos.limits:
        if limit.over == "account":
            used = qos.used_by_account.get((account, limit.measure, limit.resource), 0)
            yield limit._replace(used=used)
        else:
            yield limit


def resource_in_words(resource: str) -> str:
    words = {"gpu": "GPU", "cpu": "CPU", "mem": "memory"}
    return words.get(resource, resource.removeprefix("gpu:"))
