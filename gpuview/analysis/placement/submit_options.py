"""Lists the ways in which I may submit a job to a partition: each account with each of its QoS."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from gpuview.model.job import Job
from gpuview.model.limits import CLOSED, Association, Limit, Limits, Qos, QueueRules
from gpuview.model.partition import Defaults, Partition, Submission
from gpuview.model.text import plural

NOTHING_NAMED = Submission()


class SubmitOption(NamedTuple):
    """One way to submit to a partition, with the limits and priority that come with it."""

    partition: Partition
    submission: Submission
    obstacle: str | None = None
    limit_s: float = math.inf
    limits: tuple[Limit, ...] = ()
    lineage: tuple[str, ...] = ()  # its account, and that account's parents
    needs_reservation: bool = False
    preempts: frozenset[str] = frozenset()  # the QoS whose jobs it can preempt
    qos: str = ""
    priority: float | None = None  # a new job's, ignoring its size; None if all jobs rank alike

    @property
    def longest_s(self) -> float:
        """Returns the longest time limit that a job may have."""
        return min([self.limit_s, *(x.limit for x in self.limits if x.setting == "MaxWallPJ")])

    def may_preempt(self, jobs: Iterable[Job]) -> bool:
        """Returns whether a job that is submitted in this way could preempt one of these."""
        partitions = self.partition.preempts
        return bool(self.preempts or partitions) and any(
            job.partition in partitions or job.qos in self.preempts for job in jobs
        )


def routes(
    partition: Partition,
    limits: Limits,
    nodes: int = 1,
    named: Submission = NOTHING_NAMED,
    reserved_qos: Collection[str] = (),
) -> list[SubmitOption]:
    """Returns my distinct submit options for the partition, the default one first.

    A closed partition has a single option, whose obstacle says why. Options that differ only in
    their QoS count as distinct if a reservation names that QoS.
    """
    submission = Submission(partition.name or None)
    plain = SubmitOption(
        partition,
        submission,
        _node_obstacle(partition, Qos(), nodes),
        partition.limit_s or math.inf,
        needs_reservation=partition.needs_reservation,
    )
    if not partition.open_to_me:
        return [plain._replace(obstacle=CLOSED)]
    if not limits.rows:
        if limits.needs_association:
            return [plain._replace(obstacle="you have no account")]
        return [plain._replace(limits=limits.binding(partition.qos, None, Association("")))]
    if unknown := _unknown_name(limits, named):
        return [plain._replace(obstacle=unknown)]
    distinct: dict[SubmitOption, SubmitOption] = {}
    for option in _by_account_and_qos(plain, limits, named, nodes):
        qos = option.qos if option.qos in reserved_qos else ""
        distinct.setdefault(option._replace(submission=submission, qos=qos), option)
    return list(distinct.values()) or [plain._replace(obstacle=CLOSED)]


def queue_option(queue: str, rules: QueueRules) -> SubmitOption:
    """Returns the one way to submit to a queue whose rules are set for each host."""
    partition = Partition(queue, defaults=Defaults(mem_per_cpu_bytes=rules.default_mem_bytes))
    return SubmitOption(partition, Submission(queue), rules.obstacle, rules.limit_s, rules.limits)


def _node_obstacle(partition: Partition, qos: Qos, nodes: int) -> str | None:
    if nodes < partition.min_nodes and not qos.overrides_partition_min_nodes:
        return f"{partition.min_nodes} nodes or more"
    if nodes > (partition.max_nodes or nodes) and not qos.overrides_partition_max_nodes:
        return f"{plural(partition.max_nodes or 0, 'node')} at most"
    return None


def _unknown_name(limits: Limits, named: Submission) -> str | None:
    mine = [each for each in limits.rows if named.account in (None, each.account)]
    if not mine:
        return f"you have no account {named.account}"
    allowed = {name for each in mine for name in each.qos}
    if named.qos and allowed and allowed.isdisjoint(named.qos.split(",")):
        return f"you may not use QoS {named.qos}"
    return None


def my_associations(limits: Limits, partition: str) -> list[Association]:
    """Returns my associations that apply in this partition.

    An association made for the partition replaces its account's general one.
    """
    specific = {each.account for each in limits.rows if each.partition == partition}
    return [
        each
        for each in limits.rows
        if each.partition == (partition if each.account in specific else None)
    ]


def _by_account_and_qos(
    plain: SubmitOption, limits: Limits, named: Submission, nodes: int
) -> Iterator[SubmitOption]:
    partition = plain.partition
    default_account = limits.rows[0].account
    for association in my_associations(limits, partition.name):
        if named.account not in (None, association.account):
            continue
        lineage = limits.lineage(association.account)
        if not partition.accounts.admits(*lineage[: None if partition.admits_subaccounts else 1]):
            continue
        for at, name in enumerate(association.qos or [""]):
            is_named = named.qos is not None and name in named.qos.split(",")
            if name and not (partition.qos_names.admits(name) and (is_named or not named.qos)):
                continue
            qos = limits.qos.get(name, Qos())
            # An account or QoS that the user named is spelt out, to override the script's own.
            is_usual = association.account == default_account and not named.account
            account = None if is_usual else association.account
            yield plain._replace(
                submission=Submission(partition.name, account, name if at or is_named else None),
                obstacle=_node_obstacle(partition, qos, nodes),
                limit_s=math.inf if qos.overrides_partition_time else plain.limit_s,
                limits=limits.binding(partition.qos, name, association),
                lineage=lineage,
                needs_reservation=plain.needs_reservation or qos.needs_reservation,
                preempts=qos.preempts,
                qos=name,
                priority=partition.priority + qos.priority + association.priority
                if limits.weighs_priorities
                else None,
            )
