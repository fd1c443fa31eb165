"""Reads Slurm's nodes and their GPUs from sinfo."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial

from gpuview.model.job import UNKNOWN_TYPE
from gpuview.model.node import MAX_GPUS_A_NODE, GpuSlot, Node, NodeListing
from gpuview.model.source import Reader
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import (
    Record,
    Text,
    ask,
    long_format,
    new_separator,
    parse_records,
)
from gpuview.sources.slurm.site import Site, site_of

FIELDS = (
    "NodeList", "NodeHost", "Partition", "StateLong", "StateComplete", "Gres", "GresUsed",
    "CPUsState", "Threads", "Memory", "AllocMem", "Features", "User", "TimeStamp", "Reason",
)  # fmt: skip

_FLAGS_IN_WORDS = (
    "not_responding", "maintenance", "reboot_requested", "reboot_issued", "invalid_reg", "fail",
    "powered_down", "powering_up", "powering_down", "reserved", "planned", "blocked",
)  # fmt: skip


def open_reader(context: SourceContext) -> Reader[None, NodeListing]:
    return lambda _: read_nodes(site_of(context))


def read_nodes(site: Site) -> NodeListing:
    separator = new_separator()
    options = "-a", "-N", "-h", "-O", long_format(FIELDS, separator)
    parser = partial(parse_nodes, separator=separator)
    listing = ask(site.commands, parser, "sinfo", *options)
    cluster = site.name
    is_mine = site.is_my_cluster
    nodes = tuple(node._replace(cluster=cluster, in_my_cluster=is_mine) for node in listing.rows)
    return NodeListing(
        nodes, listing.warning, hidden=site.hidden("nodes") or site.hidden("partitions")
    )


def parse_nodes(text: Text, separator: str) -> NodeListing:
    """Parses sinfo's output, merging the records that it prints for each of a node's partitions."""
    listing = parse_records(text, FIELDS, separator, _node)
    merged: dict[str, Node] = {}
    for node in listing.rows:
        if known := merged.get(node.name):
            node = known._replace(partitions=known.partitions + node.partitions)
        merged[node.name] = node
    return NodeListing(tuple(merged.values()), listing.warning)


def _node(record: Record) -> Node:
    if not (name := values.text(record["NodeList"])):
        raise ValueError("a node with no name")
    # StateLong hides the reservation of a busy node, but is all that 20.11 has.
    state = values.node_state(record["StateComplete"] or record["StateLong"])
    used, idle, _, total = map(values.count, [*record["CPUsState"].split("/"), "", "", ""][:4])
    memory = values.memory(record["Memory"])
    allocated = values.memory(record["AllocMem"])
    gpus, indexed = _gpu_slots(record["Gres"], record["GresUsed"])
    partition = values.text(record["Partition"].rstrip("*"))
    features = values.text(record["Features"])
    reason = values.text(record["Reason"])
    return Node(
        name=name,
        hostname=values.text(record["NodeHost"]) or name,
        state=_state_in_words(state),
        scheduler=SLURM.name,
        in_service=state.in_service,
        reserved="reserved" in (state.base, *state.flags),
        planned="planned" in (state.base, *state.flags),
        powering_down="powering_down" in state.flags,
        reason=reason,
        reason_by=values.text(record["User"]) if reason and record["User"] != "Unknown" else None,
        reason_at=values.epoch(record["TimeStamp"]),
        partitions=(partition,) if partition else (),
        features=tuple(features.split(",")) if features else (),
        gpus=gpus,
        indexed=indexed,
        threads_per_core=values.count(record["Threads"]) or 1,
        cpus_total=total,
        cpus_free=None if total is not None and (idle or 0) > total else idle,
        cpus_used=None if total is not None and (used or 0) > total else used,
        mem_total_bytes=memory,
        mem_free_bytes=None if memory is None or allocated is None else max(0, memory - allocated),
    )


def _state_in_words(state: values.NodeState) -> str:
    base = state.base
    if "drain" in state.flags and base != "down":
        base = "drained" if base == "idle" else "draining"
    flags = [flag for flag in _FLAGS_IN_WORDS if flag in state.flags and flag != base]
    return ", ".join([base, *flags]).replace("_", " ")


@lru_cache(maxsize=4096)
def _gpu_slots(gres: str, gres_used: str) -> tuple[tuple[GpuSlot, ...], bool]:
    """Returns the node's GPUs, and whether Slurm said exactly which of them are taken."""
    cards = [entry for entry in values.gres(gres) if entry.name == "gpu"]
    if sum(entry.amount for entry in cards) > MAX_GPUS_A_NODE:
        raise ValueError("no node has so many GPUs")
    types = [entry.type for entry in cards for _ in range(entry.amount)]
    if types and not gres_used:
        raise ValueError("without GresUsed, every GPU would look free")
    used = [entry for entry in values.gres(gres_used) if entry.amount]
    taken: set[int] = set()
    indexed = True
    for entry in sorted(used, key=lambda entry: entry.indices is None):
        unused = [at for at in range(len(types)) if at not in taken]
        if entry.indices is not None and all(at < len(types) for at in entry.indices):
            taken.update(entry.indices)
            if entry.name == "gpu":
                _align_types(types, entry, unused)
            continue
        # Where Slurm names no cards, each GPU or share in use may be on a card of its own.
        alike = [at for at in unused if entry.type in (types[at], UNKNOWN_TYPE)] or unused
        taken.update(alike[: entry.amount])
        indexed = False
    shares = {
        kind: [_shares_per_gpu(gres, unit, kind, types) for unit in values.SHARE_UNITS]
        for kind in set(types)
    }
    slots = (
        GpuSlot(kind, at in taken, None, False, *shares[kind]) for at, kind in enumerate(types)
    )
    return tuple(slots), indexed


def _shares_per_gpu(gres: str, unit: str, gpu_type: str, types: Sequence[str]) -> int:
    """Returns how many shards or MPS units (`unit`) each GPU of this type has.

    Slurm spreads a node's shards evenly over its GPUs, or over the GPUs of the shards' type.
    """
    amounts = Counter[str]()
    for entry in values.gres(gres):
        amounts[entry.type] += entry.amount if entry.name == unit else 0
    return amounts[gpu_type] // types.count(gpu_type) or amounts[UNKNOWN_TYPE] // len(types)


def _align_types(types: list[str], entry: values.Gres, unused: list[int]) -> None:
    """Reorders `types` in place, so that the indices that the entry holds have the entry's type.

    Cards of two types may alternate on a node, which only the indices in use reveal.
    """
    held = entry.indices or ()
    spare = [at for at in unused if types[at] == entry.type and at not in held]
    for index in held:
        if types[index] != entry.type and spare:
            other = spare.pop()
            types[index], types[other] = types[other], types[index]
