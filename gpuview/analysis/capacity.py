"""How many GPUs of each type can be had, how many are wanted, and how to ask for one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuview.analysis.cluster import NodeUse
from gpuview.analysis.gpus import HeldGpu
from gpuview.analysis.memo import SCHEDULERS, rests_on
from gpuview.analysis.nodes import all_nodes
from gpuview.model.job import UNKNOWN_TYPE
from gpuview.model.node import GpuSlot
from gpuview.model.world import World

ANY_TYPE = "any"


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
            kind,
            total=counts.total() - counts["blocked"],
            used=counts["used"] + counts["idle"],
            idle=counts["idle"],
            free=counts["free"],
            blocked=counts["blocked"],
            reserved=counts["reserved"],
            down=counts["down"] + counts["lost"],
            pending=None if waiting is None else waiting[kind],
            free_on=dict(free_on.get(kind, Counter()).most_common()),
        )
        for kind, counts in sorted(states.items())
    ]


@rests_on(*SCHEDULERS)
def waiting_gpus(world: World) -> Counter[str] | None:
    """GPUs that waiting jobs ask for. A request with no type counts for a type if no other fits."""
    if world.slurm.data is None and world.slurm_nodes.data is not None:
        return None
    offered: dict[tuple[str | None, str], set[GpuSlot]] = {}
    for node in all_nodes(world):
        for partition in (*node.partitions, ""):
            offered.setdefault((node.scheduler, partition), set()).update(node.gpus)
    wishes: Counter[tuple[str, str, str]] = Counter()
    for queue in filter(None, (world.slurm.data, world.sge.data)):
        for job in queue.rows:
            for kind, count in job.gpus_by_type.items() if job.state == "PENDING" else ():
                wishes[job.scheduler, job.partition or "", kind] += count * job.tasks
    asked: Counter[str] = Counter()
    for (scheduler, partitions, kind), count in wishes.items():
        slots = (
            slot for name in partitions.split(",") for slot in offered.get((scheduler, name), ())
        )
        fitting = {slot.shown for slot in slots if kind in (slot.type, UNKNOWN_TYPE)} or {kind}
        asked[fitting.pop() if len(fitting) == 1 else ANY_TYPE] += count
    return asked


def request_options(use: NodeUse, gpu: HeldGpu) -> str:
    """What asks for one GPU like this one: options of srun or qrsh, or an ssh command."""
    node = use.node
    if node.scheduler != "slurm":
        return f"-q {use.partitions[0]}" if use.partitions else f"ssh {node.name}"
    slot = node.gpus[gpu.slot or 0]
    gres = "--gres=gpu:1" if slot.type == UNKNOWN_TYPE else f"--gres=gpu:{slot.type}:1"
    # Slurm does not know the site's labels, which only the node's name can then secure.
    where = [f"--nodelist={node.name}"] if slot.label else []
    return " ".join([*(f"--partition={name}" for name in use.partitions[:1]), gres, *where])
