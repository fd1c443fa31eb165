"""Finds the jobs and users that hold idle GPUs."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.model.job import Job
from gpuview.model.units import HOUR


class IdleHolder(NamedTuple):
    """A job, or a user outside any job, with the idle GPUs that it holds."""

    job_id: str | None
    user: str | None
    job: Job | None
    cluster: str | None
    gpus: tuple[HeldGpu, ...] = ()

    @property
    def key(self) -> Hashable:
        return self.job.key if self.job else (self.job_id, self.user, self.cluster)

    @property
    def gpu_hours(self) -> float:
        """Returns the idle GPU-hours. Jobs that share a card split its idle time evenly."""
        return sum((gpu.idle_s or 0) / max(1, len(gpu.jobs)) for gpu in self.gpus) / HOUR


def count_gpus(holders: Iterable[IdleHolder]) -> int:
    return len({(gpu.node_id, gpu.reading.key) for holder in holders for gpu in holder.gpus})


def coverage(gpus: Iterable[HeldGpu]) -> tuple[int, int]:
    """Returns how many held GPUs can be judged idle or busy, and how many are held in all."""
    held = [gpu for gpu in gpus if gpu.is_held]
    return sum(is_judged(gpu) for gpu in held), len(held)


def is_judged(gpu: HeldGpu) -> bool:
    """Returns whether the GPU has enough readings, and a sure holder, to tell if it is idle."""
    has_past = len(gpu.reading.trace.latest(2)) > 1
    has_hidden_job = (
        gpu.state == "used" and gpu.slot is not None and not (gpu.jobs or gpu.processes)
    )
    return has_past and gpu.reading.util_pct is not None and not (gpu.inferred or has_hidden_job)


def idle_holders(gpus: Iterable[HeldGpu]) -> list[IdleHolder]:
    """Returns the holders of idle GPUs, the one with the most idle GPU-hours first."""
    found: dict[Hashable, IdleHolder] = {}
    for gpu in gpus:
        if gpu.state != "idle":
            continue
        unlisted = IdleHolder(
            next(iter(gpu.job_ids), None), next(iter(gpu.users), None), None, gpu.cluster
        )
        for holder in [IdleHolder(job.id, job.user, job, job.cluster) for job in gpu.jobs] or [
            unlisted
        ]:
            known = found.get(holder.key, holder)
            found[holder.key] = known._replace(gpus=(*known.gpus, gpu))
    return sorted(found.values(), key=lambda holder: -holder.gpu_hours)
