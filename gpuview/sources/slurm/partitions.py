"""Reads Slurm's partitions: when they are first needed, and again only on request."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping

from gpuview.model.partition import AccessList, Defaults, Partition, Partitions
from gpuview.model.source import Reader
from gpuview.model.units import MIB, parse_size
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.site import Site, site_of
from gpuview.sources.users import groups_of

Settings = Mapping[str, str]
FIRST_WITH_SUBACCOUNTS = (23, 11)


def open_reader(context: SourceContext) -> Reader[None, Partitions]:
    return lambda _: read_partitions(site_of(context), context.other_user)


def read_partitions(site: Site, other_user: str | None) -> Partitions:
    text = site.commands.output("scontrol", "-a", "-o", "show", "partition")
    return parse_partitions(text, groups_of(other_user), site.controller.settings)


def parse_partitions(text: str, groups: Collection[str], cluster: Settings) -> Partitions:
    """Parses `scontrol -o show partition`. `cluster` holds the controller's own settings."""
    listed = (values.settings(line) for line in text.splitlines())
    by_name = {own["PartitionName"]: own for own in listed if own.get("PartitionName")}
    factors = {
        name: values.count(own.get("PriorityJobFactor", "")) or 0 for name, own in by_name.items()
    }
    return {
        name: _partition(
            own, groups, cluster, frozenset(_preempted(own, by_name, cluster))
        )._replace(
            priority=values.weighted(cluster, "Partition", factors[name], max(factors.values()))
        )
        for name, own in by_name.items()
    }


def _partition(
    own: Settings, groups: Collection[str], cluster: Settings, preempts: frozenset[str]
) -> Partition:
    is_up = own.get("State", "UP") == "UP" and own.get("RootOnly") != "YES"
    sharing = own.get("OverSubscribe", "NO")
    exclusive = own.get("Exclusive")
    is_linear = cluster.get("SelectType") == "select/linear"
    return Partition(
        name=own["PartitionName"],
        open_to_me=is_up and _access(own, "Groups").admits(*groups),
        limit_s=values.duration(own.get("MaxTime", "")),
        accounts=_access(own, "Accounts"),
        admits_subaccounts=values.version(cluster) >= FIRST_WITH_SUBACCOUNTS,
        qos_names=_access(own, "Qos"),
        qos=values.text(own.get("QoS", "")),
        defaults=_defaults(own, cluster)._replace(
            time_s=values.duration(own.get("DefaultTime", ""))
        ),
        billing_weights=tuple(_billing_weights(own.get("TRESBillingWeights", ""))),
        bills_largest="MAX_TRES" in cluster.get("PriorityFlags", ""),
        adds_gpus_to_largest="MAX_TRES_GRES" in cluster.get("PriorityFlags", ""),
        max_cpus_per_node=values.count(own.get("MaxCPUsPerNode", "")),
        min_nodes=values.count(own.get("MinNodes", "")) or 0,
        max_nodes=values.count(own.get("MaxNodes", "")),
        max_mem_per_node_bytes=values.memory(own.get("MaxMemPerNode", "")) or None,
        max_mem_per_cpu_bytes=values.memory(own.get("MaxMemPerCPU", "")) or None,
        tier=_tier(own),
        needs_reservation=own.get("ReqResv") == "YES",
        gives_whole_nodes=sharing == "EXCLUSIVE" or exclusive in ("NODE", "TOPO") or is_linear,
        one_user_a_node=own.get("ExclusiveUser") == "YES" or exclusive == "USER",
        shares_cpus=sharing.startswith("FORCE") and sharing != "FORCE:1",
        backfills=cluster.get("SchedulerType") != "sched/builtin",
        preempts=preempts,
    )


def _access(own: Settings, kind: str) -> AccessList:
    allowed = own.get(f"Allow{kind}", "ALL")
    denied = values.text(own.get(f"Deny{kind}", ""))
    return AccessList(
        None if allowed == "ALL" else frozenset(allowed.split(",")),
        frozenset(denied.split(",") if denied else ()),
    )


def _defaults(own: Settings, cluster: Settings) -> Defaults:
    def memory(settings: Settings) -> tuple[int | None, int | None]:
        per_cpu, per_node = settings.get("DefMemPerCPU", ""), settings.get("DefMemPerNode", "")
        return values.memory(per_cpu), values.memory(per_node)

    per_gpu = values.pairs(f"{cluster.get('JobDefaults')},{own.get('JobDefaults')}")
    cpus = values.count(per_gpu.get("DefCpuPerGPU", ""))
    if "MEMORY" not in cluster.get("SelectTypeParameters", "MEMORY").upper():
        return Defaults(cpus)
    mem_per_gpu = values.memory(per_gpu.get("DefMemPerGPU", ""))
    per_cpu, per_node = memory(own) if any(memory(own)) else memory(cluster)
    return Defaults(cpus, mem_per_gpu, per_cpu, per_node, takes_all_memory=bool(cluster))


def _billing_weights(text: str) -> Iterator[tuple[str, float]]:
    """Yields each resource in TRESBillingWeights with its weight per unit (per byte for memory).

    'Mem=0.25G' means 0.25 for each GiB. Without a letter, memory's weight is for each MiB.
    """
    for name, weight in values.pairs(text).items():
        resource = values.resource(name)
        number, letter = re.findall("(.*?)([KMGTP]?)$", weight.upper())[0]
        with contextlib.suppress(ValueError):
            unit = parse_size(f"1{letter}", bare_unit=MIB if resource == "mem" else 1)
            yield resource, float(number) / unit


def _tier(partition: Settings) -> int:
    return values.count(partition.get("PriorityTier", "")) or 0


def _preempted(own: Settings, by_name: Mapping[str, Settings], cluster: Settings) -> Iterator[str]:
    if cluster.get("PreemptType") == "preempt/partition_prio":
        for name, other in by_name.items():
            if _tier(other) < _tier(own) and other.get("PreemptMode") != "OFF":
                yield name
