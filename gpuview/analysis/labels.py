"""A GPU's type in the site's own words, and a job's types where the scheduler gives none."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from gpuview.model.gpu import Gpu
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import GpuSlot, Node
from gpuview.model.settings import GpuLabel

SlotsByNode = Mapping[str, Sequence[GpuSlot]]

_MODEL = re.compile(r"\b(?:(?:RTX|GTX) (?:PRO )?\w+(?: Ti)?|[A-Z]{1,2}\d+[A-Z]?)\b")


def _label(
    gpu_type: str,
    node: str,
    partitions: Sequence[str],
    features: Sequence[str],
    rules: Sequence[GpuLabel],
) -> str | None:
    """The first rule whose conditions all hold."""
    for rule in rules:
        if (
            rule.type in (None, gpu_type)
            and (rule.partition is None or rule.partition in partitions)
            and (rule.feature is None or rule.feature in features)
            and (rule.nodes is None or node in rule.nodes or node.partition(".")[0] in rule.nodes)
        ):
            return rule.label
    return None


def labelled_node(node: Node, rules: Sequence[GpuLabel]) -> Node:
    labels = {
        gpu_type: _label(gpu_type, node.name, node.partitions, node.features, rules)
        for gpu_type in {slot.type for slot in node.gpus}
    }
    return node._replace(gpus=tuple(slot._replace(label=labels[slot.type]) for slot in node.gpus))


def typed_job(job: Job, nodes: SlotsByNode, rules: Sequence[GpuLabel]) -> Job:
    """A count is never split by guessing: where its GPUs may be of two kinds, it keeps its type."""
    if not job.gpus or not (rules or (job.nodes and UNKNOWN_TYPE in job.gpus_by_type)):
        return job
    held = [
        nodes[name][index].shown
        for name, indices in job.gpu_indices.items()
        for index in indices
        if name in nodes and index < len(nodes[name])
    ]
    if len(held) == job.gpus:
        return job._replace(gpus_by_type=dict(Counter(held)))
    by_type: Counter[str] = Counter()
    for gpu_type, count in job.gpus_by_type.items():
        candidates = _candidates(gpu_type, job, nodes, rules)
        by_type[candidates.pop() if len(candidates) == 1 else gpu_type] += count
    return job._replace(gpus_by_type=dict(by_type))


def _candidates(gpu_type: str, job: Job, nodes: SlotsByNode, rules: Sequence[GpuLabel]) -> set[str]:
    found = set()
    partitions = [] if "," in (job.partition or "") else [job.partition or ""]
    for name in job.nodes or [""]:
        if name in nodes:
            found |= {slot.shown for slot in nodes[name] if gpu_type in (slot.type, UNKNOWN_TYPE)}
        else:  # retired since, or yet to be chosen
            found.add(_label(gpu_type, name, partitions, (), rules) or gpu_type)
    return found


def type_of(gpu: Gpu, node: Node | None, slot: int | None) -> str:
    """The scheduler's type where that is plain, or else the model in short."""
    known = {each.shown for each in node.gpus} if node else set()
    if node and slot is not None:
        known = {node.gpus[slot].shown}
    if len(known) == 1 and UNKNOWN_TYPE not in known:
        return known.pop()
    if gpu.name and " MIG " in gpu.name:
        return gpu.name.rpartition(" MIG ")[2]
    model = _MODEL.search(gpu.name or "")
    return model[0].replace(" ", "").lower() if model else UNKNOWN_TYPE
