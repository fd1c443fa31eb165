"""Who holds GPUs idle."""

from collections.abc import Iterable
from typing import NamedTuple

from gpuview.analysis.cluster import cluster_gpus
from gpuview.analysis.gpus import HeldGpu
from gpuview.model.job import Job
from gpuview.model.units import HOUR
from gpuview.model.world import World


class IdleHolder(NamedTuple):
    """A job, or a user outside any job."""

    job_id: str | None
    user: str | None
    job: Job | None
    gpus: tuple[HeldGpu, ...]

    @property
    def gpu_hours(self) -> float:
        """Jobs that share a card share its time."""
        return sum((gpu.idle_s or 0) / max(1, len(gpu.jobs)) for gpu in self.gpus) / HOUR


def count_gpus(holders: Iterable[IdleHolder]) -> int:
    return len({(gpu.node, gpu.reading.key) for holder in holders for gpu in holder.gpus})


def coverage(world: World) -> tuple[int, int]:
    """How many of the held GPUs have a reading to be judged by, and how many are held."""
    held = [gpu for gpu in cluster_gpus(world) if gpu.state in ("used", "idle")]
    return sum(is_judged(gpu) for gpu in held), len(held)


def is_judged(gpu: HeldGpu) -> bool:
    has_past = len(gpu.reading.trace.samples) > 1
    return has_past and gpu.reading.util_pct is not None and not gpu.inferred


def idle_holders(world: World) -> list[IdleHolder]:
    """The most idle GPU-hours first."""
    held: dict[tuple[str | None, str | None], tuple[Job | None, list[HeldGpu]]] = {}
    for gpu in cluster_gpus(world):
        if gpu.state == "idle":
            for job in gpu.jobs:
                held.setdefault((job.id, job.user), (job, []))[1].append(gpu)
            if not gpu.jobs:
                key = next(iter(gpu.job_ids), None), next(iter(gpu.users), None)
                held.setdefault(key, (None, []))[1].append(gpu)
    holders = (IdleHolder(*key, job, tuple(gpus)) for key, (job, gpus) in held.items())
    return sorted(holders, key=lambda holder: -holder.gpu_hours)
