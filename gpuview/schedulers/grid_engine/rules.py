"""Applies a cell's access lists and resource quota sets to one user's job, in each queue instance.

The job is a serial one that asks only for GPUs.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpuview.model.job import Queue, Share
from gpuview.model.limits import CLOSED, Limit, QueueRules, RulesByHost
from gpuview.model.partition import AccessList
from gpuview.schedulers.grid_engine.hosts import Grid, Host, QueueInstance

_PER_CORE = re.compile(r"\$num_proc(?:\*(\d{1,6}(?:\.\d+)?))?")
_HELD = {"gpu": "gpus", "cpu": "slots", "mem": "mem_bytes"}  # the fields of a Share


class Names(NamedTuple):
    """One filter of a quota, with its user lists and host groups replaced by their members."""

    wanted: tuple[str, ...] = ("*",)
    refused: tuple[str, ...] = ()
    is_each: bool = False  # whether each name has a quota of its own, as with {*}

    def admits(self, *names: str) -> bool:
        def is_among(patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)

        return is_among(self.wanted) and not is_among(self.refused)


class Place(NamedTuple):
    """Who runs a job, and where."""

    user: str
    groups: tuple[str, ...]  # each written '@name', as in an access list
    queue: str
    host: str


class Quota(NamedTuple):
    """One rule of a resource quota set."""

    name: str
    # By the resource's name in a Limit. An amount that is a formula stays text.
    amounts: Mapping[str, float | str]
    users: Names = Names()
    queues: Names = Names()
    hosts: Names = Names()
    is_by_project: bool = False

    def covers(self, place: Place) -> bool:
        is_there = self.queues.admits(place.queue) and self.hosts.admits(place.host)
        return is_there and self.users.admits(place.user, *place.groups)

    def counter(self, place: Place) -> str:
        """Returns the name of the count to which a job in this place is charged."""
        parts = (self.users, place.user), (self.queues, place.queue), (self.hosts, place.host)
        return " ".join((self.name, *(name for names, name in parts if names.is_each)))


class Access(NamedTuple):
    """What the configuration of the cell, a host or a queue instance says of who may use it."""

    users: AccessList = AccessList()
    is_by_project: bool = False
    limit_s: float = math.inf


@dataclass(frozen=True)
class CellRules(RulesByHost):
    """The rules of a cell's GPU hosts, and the user to whom they are applied."""

    user: str = ""
    groups: tuple[str, ...] = ()  # the primary one first
    access: Mapping[tuple[str, str], tuple[Access, ...]] = field(default_factory=dict)
    quota_sets: tuple[tuple[Quota, ...], ...] = ()
    default_mem_bytes: int | None = None
    why_unread: str = "the rules of a new queue or host have not been read"

    def on_hosts(self, queue: Queue) -> Mapping[tuple[str, str], QueueRules]:
        assert isinstance(queue, Grid)
        held = self._held(queue)
        return {
            (instance.name, host.name): self._in_queue(instance, host, held)
            for host in queue.hosts
            if host.gpus_total
            for instance in host.queues
        }

    def _quotas(self, place: Place) -> Iterator[Quota]:
        """Yields the first rule of each set that covers the place, since only that one counts."""
        for rules in self.quota_sets:
            yield from filter(None, [next((each for each in rules if each.covers(place)), None)])

    def _held(self, grid: Grid) -> Mapping[str, Sequence[Share]]:
        """Returns what the running jobs hold, by the count that it is charged to."""
        by_place = defaultdict(list)
        for job in grid.rows if self.quota_sets else ():
            groups = (f"@{job.group}",) if job.group else ()
            for share in () if job.reservation else job.shares:
                by_place[Place(job.user, groups, share.queue, share.host)].append(share)
        held: dict[str, list[Share]] = defaultdict(list)
        for place, shares in by_place.items():
            for quota in self._quotas(place):
                held[quota.counter(place)] += shares
        return held

    def _in_queue(
        self, instance: QueueInstance, host: Host, held: Mapping[str, Sequence[Share]]
    ) -> QueueRules:
        if not instance.accepts_jobs:
            return QueueRules(f"queue {instance.states[0]}")
        if instance.slots_used >= instance.slots_total:
            return QueueRules("no slot left")
        if (instance.name, host.name) not in self.access:
            return QueueRules(doubt=self.why_unread)
        # Most flavours look only at a user's primary group, but some can be set to look at all.
        by_primary, by_all = (
            self._for_place(Place(self.user, groups, instance.name, host.name), host, held)
            for groups in (self.groups[:1], self.groups)
        )
        if by_primary != by_all:
            return QueueRules(doubt=f"a rule for {instance.name} names a secondary group of yours")
        return by_primary

    def _for_place(
        self, place: Place, host: Host, held: Mapping[str, Sequence[Share]]
    ) -> QueueRules:
        layers = self.access[place.queue, place.host]
        if not all(each.users.admits(place.user, *place.groups) for each in layers):
            return QueueRules(CLOSED)
        doubt = None
        if any(each.is_by_project for each in layers):
            doubt = f"access to {place.queue} depends on the job's project"
        limits = []
        for quota in self._quotas(place):
            if quota.is_by_project:
                doubt = f"quota {quota.name} depends on the job's project"
                continue
            counter = quota.counter(place)
            for resource, given in quota.amounts.items():
                amount = _amount(given, host)
                if amount is None or resource not in _HELD:
                    doubt = f"quota {quota.name} is not understood"
                    continue
                used = sum(getattr(share, _HELD[resource]) or 0 for share in held.get(counter, ()))
                limit = Limit("quota", quota.name, "group", "amount", resource, amount, used)
                limits.append(limit._replace(setting=counter))
        limit_s = min(each.limit_s for each in layers)
        return QueueRules(None, doubt, tuple(limits), limit_s, self.default_mem_bytes)


def _amount(given: float | str, host: Host) -> float | None:
    """Returns a quota's amount on this host, or None for a formula other than one per core."""
    if not isinstance(given, str):
        return given
    per_core = _PER_CORE.fullmatch(given)
    return host.cpus * float(per_core[1] or 1) if per_core and host.cpus else None
