"""Collects each cluster's scheduling rules: its partitions, my limits and its node settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuview.model import roles
from gpuview.model.job import Queue
from gpuview.model.limits import Limits, QueueRules, RulesByHost
from gpuview.model.node import NodeDetails
from gpuview.model.partition import Partition, Partitions
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Role, Source

_NO_LIMITS = Limits()
_NEEDED: tuple[Role[Any, Any], ...] = (
    roles.QUEUE,
    roles.PARTITIONS,
    roles.LIMITS,
    roles.RESERVATIONS,
    roles.NODE_DETAILS,
)


class SiteRules(NamedTuple):
    partitions: Partitions
    limits: Limits
    node_details: Mapping[str, NodeDetails]
    are_known: bool  # all that decides whether a job can start has been read
    reserved_qos: frozenset[str] = frozenset()  # the QoS that some reservation admits or refuses
    by_host: RulesByHost | None = None  # set where the rules of a queue differ from host to host

    @property
    def has_submit_plugin(self) -> bool:
        return (self.limits if self.by_host is None else self.by_host).has_submit_plugin

    def on_hosts(self, queue: Queue | None) -> Mapping[tuple[str, str], QueueRules]:
        """Returns the rules by queue and host, or nothing where partitions hold the rules."""
        return {} if self.by_host is None or queue is None else self.by_host.on_hosts(queue)

    def partition(self, name: str) -> Partition:
        return self.partitions.get(name) or Partition(name)


# Keyed by the scheduler and the cluster name given with -M.
RulesByCluster = Mapping[tuple[str, str | None], SiteRules]


def rules_by_cluster(snapshots: Snapshots) -> RulesByCluster:
    def rules_of(of: Source[Any, Any]) -> SiteRules:
        needed = (snapshots.first(role, about=of) for role in _NEEDED)
        queue = snapshots.first(roles.QUEUE, about=of).data
        is_partial = queue is not None and not queue.query.is_whole
        reservations = snapshots.first(roles.RESERVATIONS, about=of).data
        named = [each.admission.qos_names for each in reservations.rows] if reservations else []
        partitions = snapshots.first(roles.PARTITIONS, about=of).data
        return SiteRules(
            partitions=partitions or {},
            by_host=partitions if isinstance(partitions, RulesByHost) else None,
            limits=snapshots.first(roles.LIMITS, about=of).data or _NO_LIMITS,
            node_details=snapshots.first(roles.NODE_DETAILS, about=of).data or {},
            are_known=not is_partial
            and all(each.status not in ("loading", "failed") for each in needed),
            reserved_qos=frozenset().union(
                *(each.denied | (each.allowed or set()) for each in named)
            ),
        )

    return {
        (each.scheduler or "", each.cluster): rules_of(each) for each in snapshots.of(roles.QUEUE)
    }
