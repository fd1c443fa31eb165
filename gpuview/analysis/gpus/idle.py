"""Finds the jobs and users that hold GPUs idle or hung."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.model.job import Job, JobKey
from gpuview.model.units import HOUR


class IdleHolder(NamedTuple):
    """A job, or a user outside any job, with the idle or hung GPUs that it holds."""

    job_id: str | None
    user: str | None
    job: Job | None
    cluster: str | None
    gpus: tuple[HeldGpu, ...] = ()
    hung_s: float | None = None  # for how long the job has been hung beyond doubt

    @property
    def key(self) -> Hashable:
        return self.job.key if self.job else (self.job_id, self.user, self.cluster)

    def seconds_on(self, gpu: HeldGpu) -> float:
        return gpu.idle_s or self.hung_s or 0

    @property
    def gpu_hours(self) -> float:
        """Returns the idle and hung GPU-hours. Jobs that share a card split its time evenly."""
        return sum(self.seconds_on(gpu) / max(1, len(gpu.jobs)) for gpu in self.gpus) / HOUR


def count_gpus(holders: Iterable[IdleHolder]) -> int:
    return len({(gpu.node_id, gpu.reading.key) for holder in holders for gpu in holder.gpus})


def coverage(gpus: Iterable[HeldGpu]) -> tuple[int, int]:
    """Returns how many held GPUs can be judged idle or busy, and how many are held in all."""
    held = [gpu for gpu in gpus if gpu.is_held]
    return sum(is_judged(gpu) for gpu in held), len(held)


def is_judged(gpu: HeldGpu) -> bool:
    """Returns whether the GPU has enough readings, and a sure holder, to tell if it is idle."""
    if gpu.reading.health.old_fatal_xid:  # it may be broken
        return False
    has_past = len(gpu.reading.trace.latest(2)) > 1
    has_hidden_job = (
        gpu.state == "used" and gpu.slot is not None and not (gpu.jobs or gpu.processes)
    )
    return has_past and gpu.reading.util_pct is not None and not (gpu.inferred or has_hidden_job)


def idle_holders(gpus: Iterable[HeldGpu], hung_s: Mapping[JobKey, float]) -> list[IdleHolder]:
    """Returns the holders of idle GPUs and the hung jobs, the one with most GPU-hours first."""
    found: dict[Hashable, IdleHolder] = {}
    for gpu in gpus:
        is_idle = gpu.state == "idle"
        holders = [
            IdleHolder(job.id, job.user, job, job.cluster, hung_s=hung_s.get(job.key))
            for job in gpu.jobs
            if is_idle or (gpu.is_hung and job.key in hung_s)
        ]
        if is_idle and not holders:
            job_id = next(iter(gpu.job_ids), None)
            holders = [IdleHolder(job_id, next(iter(gpu.users), None), None, gpu.cluster)]
        for holder in holders:
            known = found.get(holder.key, holder)
            found[holder.key] = known._replace(gpus=(*known.gpus, gpu))
    return sorted(found.values(), key=lambda holder: -holder.gpu_hours)
