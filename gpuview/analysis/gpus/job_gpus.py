"""Joins per-job readings, which name each GPU's job but not its index on the node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuview.analysis.gpus.findings import findings_of, idle_for
from gpuview.analysis.gpus.held_gpu import BROKEN, GpuState, HeldGpu, idle_seconds
from gpuview.analysis.labels import type_of
from gpuview.analysis.schedule import Schedule
from gpuview.model.gpu import Gpu
from gpuview.model.job import Job
from gpuview.model.node import Node
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings


def by_job(gpus: Iterable[Gpu]) -> dict[str, list[Gpu]]:
    """Returns the GPUs grouped by the raw id of each job that holds them."""
    found = defaultdict(list)
    for gpu in gpus:
        for holder in gpu.holders or ():
            found[holder.job or ""].append(gpu)
    return found


def slots_of(
    gpus: Sequence[Gpu], job: Job | None, node: str, report: NodeReport
) -> Sequence[int | None]:
    """Returns the scheduler's index of each of one job's GPUs, or None where it is unknown."""
    held = job.gpu_indices.get(node, ()) if job else ()
    if len(held) == len(gpus):
        return held
    if report.numbers_by_job:
        return [None] * len(gpus)
    return [
        gpu.index if gpu.slice_index is None and (not held or gpu.index in held) else None
        for gpu in gpus
    ]


def join_job_gpus(
    schedule: Schedule, settings: Settings, node: Node, report: NodeReport
) -> Iterator[HeldGpu]:
    """Yields the report's GPUs, for the jobs that the scheduler still shows on this node."""
    named = by_job(report.reading.gpus)
    scheduler = schedule.of(node)
    is_current = scheduler is not None and scheduler.queue_status == "ok"
    for job in schedule.jobs_on(node):
        gpus = named.get(job.raw_id, ())
        for gpu, slot in zip(gpus, slots_of(gpus, job, node.name, report), strict=True):
            slot = slot if job.gpu_indices and slot is not None and slot < len(node.gpus) else None
            gpu = gpu if slot is None else gpu._replace(index=slot, slice_index=None)
            may_be_idle = is_current and job.state == "RUNNING"
            idle_s = idle_seconds(gpu.trace, job.start, settings) if may_be_idle else None
            found = findings_of(gpu, report.taken_at, job.start or 0)
            state: GpuState = "used"
            if idle_s is not None:
                state = "idle"
                found.append(idle_for(idle_s))
            yield HeldGpu(
                node.name,
                gpu,
                state,
                type_of(gpu, node, slot),
                (job,),
                (job.id,),
                (job.user,),
                slot,
                idle_s=idle_s,
                findings=tuple(each._replace(node=node.name, gpu=gpu.label) for each in found),
                report=report,
                cluster=node.cluster,
            )


def laid_over(whole: Sequence[HeldGpu], parts: Sequence[HeldGpu]) -> tuple[HeldGpu, ...]:
    """Merges per-job readings (`parts`) into the readings of the whole node (`whole`).

    A job's own readings leave no doubt whose they are, so only the driver's are preferred to them.
    """
    surely_held = (gpu for gpu in whole if gpu.jobs and not gpu.inferred)
    from_driver = {gpu.reading.key for gpu in surely_held if gpu.report and gpu.report.from_driver}
    better = [gpu for gpu in parts if gpu.reading.key not in from_driver]
    uuids = {gpu.reading.uuid for gpu in better} - {None}
    slots = {gpu.slot for gpu in better} - {None}
    jobs = {job_id for gpu in better for job_id in gpu.job_ids}

    def is_replaced(gpu: HeldGpu) -> bool:
        if gpu.state in BROKEN or gpu.reading.key in from_driver:
            return False
        return gpu.reading.uuid in uuids or gpu.slot in slots or not jobs.isdisjoint(gpu.job_ids)

    kept = [gpu for gpu in whole if not is_replaced(gpu)]
    broken = {gpu.reading.uuid for gpu in kept} - {None}
    return (*(gpu for gpu in better if gpu.reading.uuid not in broken), *kept)
