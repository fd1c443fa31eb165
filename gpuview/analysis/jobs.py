"""Jobs with the use of their GPUs; arrays as one row; what changed between two polls."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, zip_longest
from operator import attrgetter, not_
from typing import NamedTuple

from gpuview.analysis.gpus import HeldGpu
from gpuview.analysis.labels import typed_job
from gpuview.analysis.measured import measured_gpus
from gpuview.analysis.memo import rests_on
from gpuview.analysis.nodes import all_nodes
from gpuview.model.job import FAILED_STATES, UNKNOWN_TYPE, Job, Queue
from gpuview.model.units import format_duration, known_total, mean, percent, total
from gpuview.model.world import World

RECENT = 16


def typed(world: World, jobs: Sequence[Job]) -> Sequence[Job]:
    """The same list where nothing changes, so that what was made of it stays good."""
    nodes, rules = {node.name: node for node in all_nodes(world)}, world.settings.gpu_labels
    placed = filter(attrgetter("nodes"), jobs)
    if not rules and not any(UNKNOWN_TYPE in job.gpus_by_type for job in placed):
        return jobs
    return [typed_job(job, nodes, rules) if job.gpus else job for job in jobs]


@rests_on("slurm", "slurm_nodes")
def slurm_jobs(world: World) -> Sequence[Job]:
    return typed(world, world.slurm.data.rows if world.slurm.data else ())


@rests_on("sge")
def sge_jobs(world: World) -> Sequence[Job]:
    return typed(world, world.sge.data.rows if world.sge.data else ())


def with_gpu_use(world: World, jobs: Sequence[Job]) -> Sequence[Job]:
    if not (measured := measured_gpus(world)):
        return jobs
    return [
        _with_use(job, gpus)
        if job.nodes and (gpus := measured.get((job.scheduler, job.id)))
        else job
        for job in jobs
    ]


def _with_use(job: Job, gpus: Sequence[HeldGpu]) -> Job:
    readings = [gpu.reading for gpu in gpus]
    utils = [reading.util_pct for reading in readings]
    newest_first = (
        [s.util_pct for s in gpu.trace.samples[: -RECENT - 1 : -1] if s.time >= (job.start or 0)]
        for gpu in readings
    )
    return job._replace(
        gpu_util_pct=mean(utils),
        gpu_mem_pct=mean(percent(gpu.mem_used_bytes, gpu.mem_total_bytes) for gpu in readings),
        gpu_recent=tuple(map(mean, zip_longest(*newest_first)))[::-1],
        gpus_measured=len(utils) - utils.count(None),
    )


def fold_arrays(jobs: Sequence[Job], opened: Collection[str]) -> list[Job]:
    """An array stands where its first record stood; so do the parts of a het job."""
    families: dict[tuple[str, str], list[Job]] = {}
    firsts: dict[int, list[Job]] = {}
    plain = map(str.isdecimal, map(attrgetter("id"), jobs))
    related = list(compress(range(len(jobs)), map(not_, plain)))
    for at in related:
        job = jobs[at]
        members = families.setdefault((job.scheduler, job.array or job.id.partition("+")[0]), [])
        members.append(job)
        if len(members) == 1:
            firsts[at] = members
    rows: list[Job] = []
    for before, at in zip([-1, *related], [*related, len(jobs)], strict=True):
        rows += jobs[before + 1 : at]
        members = firsts.get(at, [])
        if len(members) > 1 and members[0].array:
            is_open = members[0].array in opened
            rows.append(_summary(members)._replace(unfolded=is_open))
            members = members if is_open else []
        rows += members
    return rows


def _summary(members: Sequence[Job]) -> Job:
    """It shows what the array's running tasks hold together, or else what one task takes."""
    active = [job for job in members if job.nodes and job.state in ("RUNNING", "SUSPENDED")]
    active = active or [max(members, key=lambda job: job.elapsed_s or 0)]
    by_type: Counter[str] = Counter()
    for job in active:
        by_type.update(job.gpus_by_type)
    states = task_states(members)
    notable = [state for state in ("RUNNING", "PENDING", *sorted(FAILED_STATES)) if state in states]
    nodes = tuple(sorted({node for job in members for node in job.nodes}))
    number = members[0].array or ""
    return active[0]._replace(
        id=number,
        raw_id=number,
        state=notable[0] if notable else active[0].state,
        tasks=states.total(),
        nodes=nodes,
        node_count=len(nodes) or None,
        elapsed_s=max(job.elapsed_s or 0 for job in active),
        cpus=total(job.cpus for job in active),
        mem_bytes=total(job.mem_bytes for job in active),
        mem_used_bytes=total(job.mem_used_bytes for job in active),
        mem_peak_bytes=None,
        gpus=total(job.gpus for job in active),
        gpus_by_type=dict(by_type),
        gpu_indices={},
        gpu_recent=(),
        gpu_util_pct=mean(job.gpu_util_pct for job in active),
        gpu_mem_pct=mean(job.gpu_mem_pct for job in active),
        gpus_measured=sum(job.gpus_measured for job in active),
        end=None
        if any(job.end is None for job in members)
        else max(job.end or 0 for job in members),
        energy_j=known_total(job.energy_j for job in members),
        exit_code=None,
        signal=None,
        members=tuple(members),
    )


def task_states(jobs: Iterable[Job]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (state, tasks), records in Counter(map(attrgetter("state", "tasks"), jobs)).items():
        counts[state] += tasks * records
    return counts


class News(NamedTuple):
    text: str
    bad: bool = False


def news(before: Queue, after: Queue, me: str) -> Iterator[News]:
    """What happened to my jobs between two good polls."""

    def mine(*listings: Sequence[Job]) -> dict[str, Job]:
        return {job.id: job for jobs in listings for job in jobs if job.user == me}

    was, was_over = mine(before.by_user.get(me, ())), mine(before.ended)
    now = mine(after.ended, after.by_user.get(me, ()))
    over = mine(after.ended)
    for job_id, job in now.items():
        label, old = f"{job.id} {job.name}", was.get(job_id)
        if job_id in over and job_id not in was_over:
            how = job.state.lower().replace("_", " ")
            took = f" after {format_duration(job.elapsed_s)}" if job.elapsed_s else ""
            yield News(f"{label}: {how}{took}", bad=job.state in FAILED_STATES)
        elif job.state == "RUNNING" and (not old or old.state in ("PENDING", "CONFIGURING")):
            yield News(f"{label}: started")
    if not after.warning:  # a record that could not be read has not ended
        for job_id, job in was.items():
            if job_id not in now and job.nodes:
                yield News(f"{job.id} {job.name}: ended")
