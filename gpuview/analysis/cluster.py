"""Every GPU of every node, and how many of each type can really be had."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from gpuview.analysis.gpus import GpuState, HeldGpu
from gpuview.analysis.measured import joined, measured_nodes
from gpuview.analysis.memo import SCHEDULERS, rests_on
from gpuview.analysis.nodes import all_nodes, jobs_on
from gpuview.model.gpu import Gpu
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import GpuSlot, Node, Partitions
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
    """The schedulers' nodes, then those that only a reading knows of."""
    measured = dict(measured_nodes(world))
    uses = [
        replace(use, gpus=_with_readings(use.gpus, gpus))
        if (gpus := measured.pop(use.node.name, ()))
        else use
        for use in _allocations(world)
    ]
    for name, gpus in sorted(measured.items()):
        # A login node's own GPU is not one that a job could get.
        if world.has_no_scheduler or (gpus[0].report and gpus[0].report.origin == "ssh"):
            units = tuple(gpu for gpu in gpus if not gpu.reading.slices)
            uses.append(NodeUse(Node(name, name, "ok", scheduler=None), units, (), None, ()))
    listed = {use.node.name for use in uses}
    silent = (gpus for name, gpus in joined(world, "ssh").items() if name not in listed)
    return (*uses, *map(_fallen_silent, silent))


def _fallen_silent(gpus: Sequence[HeldGpu]) -> NodeUse:
    name = gpus[0].node
    node = Node(name, name, "not answering", scheduler=None, in_service=False)
    down = (HeldGpu(name, _unmeasured(gpu.reading.index), "down", gpu.type) for gpu in gpus)
    return NodeUse(node, tuple(down), (), None, ())


def cluster_gpus(world: World) -> list[HeldGpu]:
    return [gpu for use in gpu_nodes(world) for gpu in use.gpus]


@rests_on(*SCHEDULERS, "slurm_partitions")
def _allocations(world: World) -> list[NodeUse]:
    uses = []
    for node in all_nodes(world):
        if node.gpus:
            jobs = tuple(job for job in jobs_on(world, node) if _has_gpus_on(job, node))
            known = world.slurm_partitions.data if node.scheduler == "slurm" else None
            partitions = _open_partitions(node, known or {})
            gpus = tuple(_allocated(node, jobs))
            uses.append(NodeUse(node, gpus, jobs, _obstacle(node, partitions), partitions))
    return uses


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
            slot.shown,
            held_by,
            job_ids=tuple(job.id for job in held_by),
            users=tuple(dict.fromkeys(job.user for job in held_by)),
            slot=index,
            inferred=slot.taken and not node.indexed,
        )


def _with_readings(
    allocated: Sequence[HeldGpu], measured: Sequence[HeldGpu]
) -> tuple[HeldGpu, ...]:
    """Readings add figures and alerts. What is free stays the scheduler's word."""
    by_slot = {gpu.slot: gpu for gpu in measured if gpu.slot is not None}
    units = [gpu for gpu in measured if not gpu.reading.slices]
    if not by_slot and len(units) == len(allocated):
        # The scheduler only counts, so its taken GPUs must be the ones in use.
        in_use_first = sorted(units, key=lambda gpu: gpu.state not in ("used", "idle"))
        taken_first = sorted(allocated, key=lambda gpu: gpu.state != "used")
        by_slot = {slot.slot or 0: gpu for slot, gpu in zip(taken_first, in_use_first, strict=True)}
    return tuple(
        _with_reading(gpu, by_slot[gpu.slot]) if gpu.slot in by_slot else gpu for gpu in allocated
    )


def _with_reading(gpu: HeldGpu, here: HeldGpu) -> HeldGpu:
    overrules = here.state == "lost" or (here.state == "idle" and gpu.state == "used")
    holder = here if gpu.state == "used" and here.users else gpu
    return HeldGpu(
        gpu.node,
        here.reading,
        here.state if overrules else gpu.state,
        gpu.type,
        holder.jobs,
        holder.job_ids,
        holder.users,
        gpu.slot,
        holder.inferred,
        here.idle_s if overrules else None,
        here.alerts,
        here.processes,
        here.report,
    )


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
