"""Names GPU types as the site labels them, and infers a job's types where none are given."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from gpuview.model.gpu import Gpu
from gpuview.model.job import UNKNOWN_TYPE, GpuFraction, Job
from gpuview.model.node import GpuSlot, Node, NodeId
from gpuview.model.settings import GpuLabel


class Inventory(NamedTuple):
    """The GPUs that each node has.

    It says nothing of their use, so it stays equal from poll to poll.
    """

    by_node: Mapping[NodeId, Sequence[GpuSlot]] = {}
    spellings: Mapping[str, str] = {}  # of types written with capitals, keyed in lower case
    divided: Mapping[str | None, frozenset[GpuSlot]] = {}  # shard and MPS GPUs, by cluster
    hostnames: Mapping[NodeId, str] = {}  # only where it differs from the node's name

    def spelt(self, gpu_type: str) -> str:
        """Returns the type as the site spells it."""
        return self.spellings.get(gpu_type.lower(), gpu_type)


def inventory_of(nodes: Sequence[Node]) -> Inventory:
    untaken = cache(
        lambda slots: tuple(slot._replace(taken=False, reserved=False) for slot in slots)
    )
    by_node = {node.id: untaken(node.gpus) for node in nodes}
    kinds = {(cluster, slot) for (cluster, _), slots in by_node.items() for slot in slots}
    divided: dict[str | None, frozenset[GpuSlot]] = {}
    for cluster, slot in kinds:
        if slot.shards or slot.mps:
            divided[cluster] = divided.get(cluster, frozenset()) | {slot}
    hostnames = {node.id: node.hostname for node in nodes if node.hostname != node.name}
    return Inventory(by_node, type_spellings(slot for _, slot in kinds), divided, hostnames)


def type_spellings(slots: Iterable[GpuSlot]) -> dict[str, str]:
    """Returns the site's spelling of each type that has capitals, keyed by its lower case.

    Slurm prints a job's types in lower case, and a node's as the site wrote them.
    """
    written = sorted({slot.type for slot in slots}, reverse=True)
    return {name.lower(): name for name in written if name != name.lower()}


_MODEL = re.compile(r"\b(?:(?:RTX|GTX) (?:PRO )?\w+(?: Ti)?|[A-Z]{1,2}\d+[A-Z]?)\b")


def _label(
    gpu_type: str,
    node: str,
    partitions: Sequence[str],
    features: Sequence[str],
    rules: Sequence[GpuLabel],
) -> str | None:
    """Returns the label of the first rule whose conditions all hold, if any."""
    for rule in rules:
        if (
            (rule.type is None or rule.type.lower() == gpu_type.lower())
            and (rule.partition is None or rule.partition in partitions)
            and (rule.feature is None or rule.feature in features)
            and (rule.nodes is None or node in rule.nodes or node.partition(".")[0] in rule.nodes)
        ):
            return rule.label
    return None


def labelled_node(node: Node, rules: Sequence[GpuLabel], spellings: Mapping[str, str]) -> Node:
    """Returns the node with the site's labels on its GPUs.

    Where nodes spell one type in two ways, one spelling becomes the label of the other.
    """

    def label(gpu_type: str) -> str | None:
        usual = spellings.get(gpu_type.lower(), gpu_type)
        by_rule = _label(gpu_type, node.name, node.partitions, node.features, rules)
        return by_rule or (None if usual == gpu_type else usual)

    labels = {gpu_type: label(gpu_type) for gpu_type in {slot.type for slot in node.gpus}}
    if not any(labels.values()):
        return node
    return node._replace(gpus=tuple(slot._replace(label=labels[slot.type]) for slot in node.gpus))


def typed_job(job: Job, inventory: Inventory, rules: Sequence[GpuLabel]) -> Job:
    """Returns the job with its GPUs counted by the types or labels that are shown to the user.

    A count is never split by guessing: if its GPUs may be of two kinds, it keeps its type.
    """
    if job.gpu_fraction and job.gpu_fraction.unit:
        job = job._replace(gpu_fraction=_fraction_in_gpus(job.gpu_fraction, job, inventory))
    if not job.gpus or not (
        rules or inventory.spellings or (job.nodes and UNKNOWN_TYPE in job.gpus_by_type)
    ):
        return job
    held = [slot.shown for slot in _held_slots(job, inventory)]
    if len(held) == job.gpus:
        return job._replace(gpus_by_type=dict(Counter(held)))
    by_type: Counter[str] = Counter()
    for gpu_type, count in job.gpus_by_type.items():
        candidates = _candidates(gpu_type, job, inventory, rules)
        by_type[candidates.pop() if len(candidates) == 1 else inventory.spelt(gpu_type)] += count
    return job._replace(gpus_by_type=dict(by_type))


def _held_slots(job: Job, inventory: Inventory) -> list[GpuSlot]:
    return [
        slots[index]
        for name, indices in job.gpu_indices.items()
        if (slots := inventory.by_node.get((job.cluster, name)))
        for index in indices
        if index < len(slots)
    ]


def is_of_type(slot: GpuSlot, gpu_type: str) -> bool:
    return gpu_type == UNKNOWN_TYPE or gpu_type.lower() == slot.type.lower()


def _candidates(
    gpu_type: str, job: Job, inventory: Inventory, rules: Sequence[GpuLabel]
) -> set[str]:
    """Returns the shown types that the job's GPUs of this scheduler type may have."""
    found = set()
    partitions = [] if "," in (job.partition or "") else [job.partition or ""]
    for name in job.nodes or [""]:
        if (slots := inventory.by_node.get((job.cluster, name))) is not None:
            found |= {slot.shown for slot in slots if is_of_type(slot, gpu_type)}
        else:  # the node has been retired, or the job has no node yet
            found.add(_label(gpu_type, name, partitions, (), rules) or inventory.spelt(gpu_type))
    return found


def _fraction_in_gpus(fraction: GpuFraction, job: Job, inventory: Inventory) -> GpuFraction:
    """Returns the fraction with its shards or MPS units converted to GPUs.

    The amount is known only if all the GPUs that it may lie on are divided alike.
    """
    on_its_nodes = [
        slot for name in job.nodes for slot in inventory.by_node.get((job.cluster, name), ())
    ]
    anywhere = list(inventory.divided.get(job.cluster, ()))
    slots = _held_slots(job, inventory) or on_its_nodes or anywhere
    units_of = attrgetter("mps" if fraction.unit == "mps" else "shards")
    alike = [slot for slot in slots if is_of_type(slot, fraction.type) and units_of(slot)]
    types = {slot.shown for slot in alike}
    sizes = set(map(units_of, alike))
    return fraction._replace(
        type=types.pop() if len(types) == 1 else inventory.spelt(fraction.type),
        gpus=fraction.units / sizes.pop() if len(sizes) == 1 and fraction.units else None,
    )


def type_of(gpu: Gpu, node: Node | None, slot: int | None) -> str:
    """Returns the scheduler's type for the GPU if it is unambiguous, or else a short model name."""
    known = {each.shown for each in node.gpus} if node else set()
    if node and slot is not None:
        known = {node.gpus[slot].shown}
    if len(known) == 1 and UNKNOWN_TYPE not in known:
        return known.pop()
    if gpu.name and " MIG " in gpu.name:
        return gpu.name.rpartition(" MIG ")[2]
    model = _MODEL.search(gpu.name or "")
    return model[0].replace(" ", "").lower() if model else UNKNOWN_TYPE
