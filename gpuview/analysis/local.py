"""Joins this node's GPUs, their processes and the scheduler's jobs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from gpuview.analysis import alerts
from gpuview.analysis.alerts import Alert
from gpuview.analysis.gpus import GpuState, HeldGpu, idle_seconds
from gpuview.analysis.nodes import jobs_on, this_node
from gpuview.analysis.slots import Slot, match_slots
from gpuview.model.gpu import Gpu, GpuProcess
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.node import Node
from gpuview.model.process import JobRef, Process
from gpuview.model.world import World

_MODEL = re.compile(r"\b(?:(?:RTX|GTX) (?:PRO )?\w+(?: Ti)?|[A-Z]{1,2}\d+[A-Z]?)\b")


@dataclass(frozen=True, slots=True)
class ProcessRow:
    """A process on one GPU, or on none."""

    pid: int | None
    process: Process | None  # None until it has been looked up
    job: Job | None = None
    job_id: str | None = None
    gpu: Gpu | None = None
    use: GpuProcess | None = None
    serial: int = 0  # tells apart rows that have no pid

    @property
    def user(self) -> str | None:
        return (self.process and self.process.user) or (self.job.user if self.job else None)


@lru_cache(maxsize=1)
def gpu_processes(world: World) -> tuple[ProcessRow, ...]:
    known = world.processes.data.processes if world.processes.data else {}
    jobs = _local_jobs(world)
    return tuple(
        _row(use.pid, known.get(use.pid or 0), jobs, gpu, use, 0 if use.pid else at)
        for gpu in (world.nvml.data.devices() if world.nvml.data else ())
        for at, use in enumerate(gpu.processes or ())
    )


def all_processes(world: World) -> list[ProcessRow]:
    on_gpus, jobs = gpu_processes(world), _local_jobs(world)
    listed = {row.pid for row in on_gpus}
    known = world.processes.data.processes if world.processes.data else {}
    return [*on_gpus, *(_row(pid, known[pid], jobs) for pid in known if pid not in listed)]


def _local_jobs(world: World) -> dict[JobRef, Job]:
    node = this_node(world)
    found = {}
    for job in jobs_on(world, node) if node else ():
        found[JobRef(job.scheduler, job.raw_id)] = job
        if job.scheduler == "sge" and not job.array:  # its spool calls a plain job task 1
            found[JobRef("sge", f"{job.raw_id}.1")] = job
    return found


def _row(
    pid: int | None,
    process: Process | None,
    jobs: dict[JobRef, Job],
    gpu: Gpu | None = None,
    use: GpuProcess | None = None,
    serial: int = 0,
) -> ProcessRow:
    ref = process.job if process else None
    job = jobs.get(ref) if ref else None
    job_id = job.id if job else ref.raw_id if ref else None
    return ProcessRow(pid, process, job, job_id, gpu, use, serial)


@lru_cache(maxsize=1)
def local_gpus(world: World) -> tuple[HeldGpu, ...]:
    """Each card, followed by its MIG slices."""
    if not (reading := world.nvml.data):
        return ()
    node = this_node(world)
    on_gpu: dict[str, list[ProcessRow]] = {gpu.key: [] for gpu in reading.devices()}
    for row in gpu_processes(world):
        if row.gpu:
            on_gpu[row.gpu.key].append(row)
    slots = _slots(world, node, reading.gpus) if node and node.indexed else {}
    # A scheduler that only counts may have given out GPUs on which nothing runs yet.
    taken = sum(slot.taken for slot in node.gpus) if node else 0
    unplaced = not slots and taken > sum(map(bool, on_gpu.values()))

    def held(gpu: Gpu) -> HeldGpu:
        return _hold(world, node, gpu, on_gpu[gpu.key], slots.get(gpu.key), unplaced)

    rows: list[HeldGpu] = []
    for card in reading.gpus:
        slices = [held(part) for part in card.slices]
        rows += [_over(held(card), slices) if slices else held(card), *slices]
    return tuple(rows)


def _slots(world: World, node: Node, cards: Sequence[Gpu]) -> dict[str, Slot]:
    def slots_of(job: Job | None) -> tuple[int, ...]:
        return job.gpu_indices.get(node.name, ()) if job else ()

    own = world.processes.data and world.processes.data.own_job
    own_job = _local_jobs(world).get(own) if own else None
    evidence = {
        row.gpu.key: slots_of(row.job) for row in gpu_processes(world) if row.gpu and row.job
    }
    return match_slots(cards, len(node.gpus), slots_of(own_job), evidence)


def _hold(
    world: World,
    node: Node | None,
    gpu: Gpu,
    rows: Sequence[ProcessRow],
    slot: Slot | None,
    unplaced: bool,
) -> HeldGpu:
    granted: list[Job] = []
    taken = False
    if node and slot:
        jobs = jobs_on(world, node)
        granted = [job for job in jobs if slot.number in job.gpu_indices.get(node.name, ())]
        taken = bool(granted) or node.gpus[slot.number].taken
    guessed = bool(slot and slot.inferred)
    if guessed and any(row.job_id for row in rows):
        granted, guessed = [], False  # a process is better evidence than an index
    holders = {job.id: job for job in (*granted, *(row.job for row in rows if row.job))}
    ids = dict.fromkeys([*holders, *(row.job_id for row in rows if row.job_id)])
    users = dict.fromkeys([*(job.user for job in granted), *(r.user for r in rows if r.user)])

    found = list(alerts.hardware_alerts(gpu))
    state: GpuState | None = "used"
    idle_s = None
    if gpu.fault == "lost":
        state = "lost"
    elif not (rows or taken):
        state = None if unplaced else _unheld_state(world, node, gpu)
    elif not (guessed and taken) and world.nvml.status == "ok":
        idle_s = idle_seconds(gpu.trace, _held_since(list(holders.values()), rows), world.settings)
    if idle_s is not None:
        state = "idle"
        found.append(alerts.idle(idle_s))
    if slot and not slot.inferred and world.slurm.status == world.slurm_nodes.status == "ok":
        found += _allocation_alerts(world, gpu, rows, granted, taken)
    return HeldGpu(
        node=node.name if node else world.hostname,
        reading=gpu,
        state=state,
        type=_type(gpu, node.gpus[slot.number].type if node and slot else UNKNOWN_TYPE),
        jobs=tuple(holders.values()),
        job_ids=tuple(ids),
        users=tuple(users),
        slot=slot.number if slot else None,
        inferred=guessed and taken,
        idle_s=idle_s,
        alerts=tuple(found),
    )


def _unheld_state(world: World, node: Node | None, gpu: Gpu) -> GpuState | None:
    silent = {world.slurm_nodes.status, world.sge.status} & {"loading", "failed"}
    if gpu.processes is None or (silent and not node):
        return None
    if node and not node.in_service:
        return "down"
    return "reserved" if node and node.reserved else "free"


def _held_since(jobs: Sequence[Job], rows: Sequence[ProcessRow]) -> float | None:
    """When its newest holder came. A desktop that only draws on a GPU is not holding it idle."""
    starts = [job.start for job in jobs]
    loose = [row.process for row in rows if not row.job and _computes(row)]
    starts += [process.started if process else None for process in loose]
    return max(start or 0 for start in starts) if starts and all(starts) else None


def _computes(row: ProcessRow) -> bool:
    return row.use is not None and row.use.kind != "G"


def _allocation_alerts(
    world: World, gpu: Gpu, rows: Sequence[ProcessRow], granted: Sequence[Job], taken: bool
) -> Iterator[Alert]:
    if taken and gpu.processes == ():
        yield alerts.NO_PROCESS
    # A process that is younger than Slurm's last word may belong to a job that we have not seen.
    asked_at = min(world.slurm.taken_at or 0, world.slurm_nodes.taken_at or 0)
    suspects = [
        row
        for row in rows
        if _computes(row)
        and row.process
        and not row.process.unseen
        and row.job not in granted
        and (row.job or not row.job_id)
        and (row.process.started or asked_at) < asked_at
    ]
    if suspects and granted:
        yield alerts.trespass(granted[0].id)
    elif suspects and not taken:
        yield alerts.NO_JOB


def _type(gpu: Gpu, scheduler_type: str) -> str:
    if scheduler_type != UNKNOWN_TYPE:
        return scheduler_type
    if gpu.name and " MIG " in gpu.name:
        return gpu.name.rpartition(" MIG ")[2]
    model = _MODEL.search(gpu.name or "")
    return model[0].replace(" ", "").lower() if model else UNKNOWN_TYPE


def _over(card: HeldGpu, slices: Sequence[HeldGpu]) -> HeldGpu:
    """A partitioned card is free only when all its slices are. Jobs count on the slices."""
    states = {part.state for part in slices}
    return replace(
        card,
        state="used" if "used" in states else states.pop() if len(states) == 1 else None,
        job_ids=tuple(dict.fromkeys(job for part in slices for job in part.job_ids)),
        users=tuple(dict.fromkeys(user for part in slices for user in part.users)),
    )
