"""How many GPUs of each type are free, used and wanted, and how to ask for one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuview.analysis.cluster import NodeUse
from gpuview.analysis.gpus import HeldGpu
from gpuview.schedulers.dialects import DIALECTS


class TypeTotals(NamedTuple):
    """total = used + free + reserved + down."""

    type: str
    total: int
    used: int
    idle: int  # of the used
    free: int
    blocked: int  # of the free
    reserved: int
    down: int
    pending: int | None
    free_on: Mapping[str, int]


def type_totals(uses: Iterable[NodeUse], waiting: Counter[str] | None) -> list[TypeTotals]:
    states: dict[str, Counter[str | None]] = {}
    free_on: dict[str, Counter[str]] = {}
    for use in uses:
        for gpu in use.gpus:
            counts = states.setdefault(gpu.type, Counter())
            counts[gpu.state] += 1
            if gpu.state == "free":
                free_on.setdefault(gpu.type, Counter())[gpu.node] += 1
                counts["blocked"] += use.obstacle is not None
    return [
        TypeTotals(
            gpu_type,
            total=counts.total() - counts["blocked"],
            used=counts["used"] + counts["idle"],
            idle=counts["idle"],
            free=counts["free"],
            blocked=counts["blocked"],
            reserved=counts["reserved"],
            down=counts["down"] + counts["lost"],
            pending=None if waiting is None else waiting[gpu_type],
            free_on=dict(free_on.get(gpu_type, Counter()).most_common()),
        )
        for gpu_type, counts in sorted(states.items())
    ]


def request_options(use: NodeUse, gpu: HeldGpu) -> str:
    """What asks for one GPU like this one: the scheduler's options, or an ssh command."""
    node = use.node
    if node.scheduler is None:
        return f"ssh {node.name}"
    partition = next(iter(use.partitions), None)
    return DIALECTS[node.scheduler].request_options(node, node.gpus[gpu.slot or 0], partition)
