"""Every GPU of every node, and how many of each type can really be had."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from gpuview.analysis.gpus import GpuState, HeldGpu
from gpuview.analysis.local import local_gpus
from gpuview.analysis.nodes import all_nodes, jobs_on, this_node
from gpuview.model.gpu import Gpu
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import Node, Partitions
from gpuview.model.world import World


@dataclass(frozen=True, slots=True)
class NodeUse:
    node: Node
    gpus: tuple[HeldGpu, ...]
    jobs: tuple[Job, ...]  # those that hold GPUs here
    obstacle: str | None  # why its free GPUs cannot be had after all
    partitions: tuple[str, ...]  # those that are not closed to me, the longest time limit first

    @property
    def free(self) -> int:
        return sum(gpu.state == "free" for gpu in self.gpus)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gpu.type for gpu in self.gpus))

    @property
    def users(self) -> tuple[str, ...]:
        holders = (user for gpu in self.gpus for user in gpu.users)
        return tuple(dict.fromkeys((*holders, *(job.user for job in self.jobs))))


@dataclass(frozen=True, slots=True)
class TypeTotals:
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


@lru_cache(maxsize=1)
def gpu_nodes(world: World) -> tuple[NodeUse, ...]:
    return tuple(_node_use(world, node) for node in all_nodes(world) if node.gpus)


def cluster_gpus(world: World) -> list[HeldGpu]:
    return [gpu for use in gpu_nodes(world) for gpu in use.gpus]


def _node_use(world: World, node: Node) -> NodeUse:
    jobs = tuple(job for job in jobs_on(world, node) if _has_gpus_on(job, node))
    gpus = list(_allocated(node, jobs))
    if node is this_node(world):
        gpus = _with_local_readings(gpus, local_gpus(world))
    known = world.slurm_partitions.data if node.scheduler == "slurm" else None
    partitions = _open_partitions(node, known or {})
    return NodeUse(node, tuple(gpus), jobs, _obstacle(node, partitions), partitions)


def _has_gpus_on(job: Job, node: Node) -> bool:
    if job.shares:
        return any(share.gpus for share in job.shares if share.host == node.name)
    return node.name in job.gpu_indices if job.gpu_indices else bool(job.gpus)


@cache
def _unmeasured(index: int) -> Gpu:
    return Gpu(index)


def _allocated(node: Node, jobs: Sequence[Job]) -> Iterator[HeldGpu]:
    """The node's own word decides what is taken, since it counts jobs that are private too."""
    holders: dict[int, list[Job]] = {}
    counted = [
        job
        for job in jobs
        for share in job.shares
        if share.host == node.name
        for _ in range(share.gpus or 0)
    ]
    for index, job in enumerate(counted):
        holders[index] = [job]
    for job in jobs:
        for index in job.gpu_indices.get(node.name, ()):
            holders.setdefault(index, []).append(job)
    set_aside = node.gpus_reserved
    for index, slot in enumerate(node.gpus):
        held_by = tuple(holders.get(index, ())) if slot.taken else ()
        state: GpuState = "free"
        if slot.taken:
            state = "used"
        elif not node.in_service:
            state = "down"
        elif node.reserved or set_aside > 0:
            state, set_aside = "reserved", set_aside - 1
        yield HeldGpu(
            node.name,
            _unmeasured(index),
            state,
            slot.type,
            held_by,
            job_ids=tuple(job.id for job in held_by),
            users=tuple(dict.fromkeys(job.user for job in held_by)),
            slot=index,
            inferred=slot.taken and not node.indexed,
        )


def _with_local_readings(allocated: list[HeldGpu], measured: Sequence[HeldGpu]) -> list[HeldGpu]:
    """The driver adds readings and alerts. What is free stays the scheduler's word."""
    by_slot = {gpu.slot: gpu for gpu in measured}
    joined = []
    for gpu in allocated:
        if here := by_slot.get(gpu.slot):
            overrules = here.state == "lost" or (here.state == "idle" and gpu.state == "used")
            gpu = replace(
                gpu,
                reading=here.reading,
                state=here.state if overrules else gpu.state,
                idle_s=here.idle_s if overrules else None,
                inferred=here.inferred,
                alerts=here.alerts,
            )
        joined.append(gpu)
    return joined


def _open_partitions(node: Node, known: Partitions) -> tuple[str, ...]:
    names = [name for name in node.partitions if name not in known or known[name].open_to_me]
    return tuple(
        sorted(names, key=lambda name: -(known[name].limit_s or 0) if name in known else 0)
    )


def _obstacle(node: Node, partitions: Sequence[str]) -> str | None:
    if node.partitions and not partitions:
        return "closed to you"
    if node.cpus_free == 0:
        return "no CPU left"
    return "no memory left" if node.mem_free_bytes == 0 else None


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
            free_on=dict(free_on.get(kind, {})),
        )
        for kind, counts in sorted(states.items())
    ]


ANY_TYPE = "any"


def waiting_gpus(world: World) -> Counter[str] | None:
    """GPUs that waiting jobs ask for. A request with no type counts for a type if no other fits."""
    if world.slurm.data is None and world.slurm_nodes.data is not None:
        return None
    offered: dict[tuple[str, str], set[str]] = {}
    for node in all_nodes(world):
        for partition in (*node.partitions, ""):
            offered.setdefault((node.scheduler, partition), set()).update(g.type for g in node.gpus)
    asked: Counter[str] = Counter()
    for queue in filter(None, (world.slurm.data, world.sge.data)):
        for job in queue.rows:
            if job.state != "PENDING":
                continue
            for kind, count in job.gpus_by_type.items():
                if kind == UNKNOWN_TYPE:
                    names = (job.partition or "").split(",")
                    fitting = {t for name in names for t in offered.get((job.scheduler, name), ())}
                    kind = fitting.pop() if len(fitting) == 1 else ANY_TYPE
                asked[kind] += count * job.tasks
    return asked


def request_options(use: NodeUse, kind: str) -> str:
    """The srun or qrsh options that ask for one GPU like this node's."""
    if use.node.scheduler == "sge":
        return f"-q {use.partitions[0]}" if use.partitions else ""
    gres = "--gres=gpu:1" if kind == UNKNOWN_TYPE else f"--gres=gpu:{kind}:1"
    return " ".join([*(f"--partition={name}" for name in use.partitions[:1]), gres])
