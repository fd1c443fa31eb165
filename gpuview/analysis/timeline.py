"""Each GPU's past: who held it then, and how busy it was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpuview.analysis.cluster import cluster_gpus, gpu_nodes
from gpuview.analysis.gpus import HeldGpu
from gpuview.analysis.measured import node_of, reports_of
from gpuview.analysis.memo import rests_on
from gpuview.model.gpu import NOBODY, OFFLINE, Gpu, Holder, Sample
from gpuview.model.job import Job
from gpuview.model.readings import Frame, NodeReport
from gpuview.model.units import HOUR, MINUTE, WEEK, mean
from gpuview.model.world import World

FRAME_EVERY_S = MINUTE
MAX_FRAMES, MAX_SEEN_SAMPLES = 400, 200_000


@dataclass(frozen=True, eq=False)
class NodePast:
    """Worked out only for the nodes that are drawn or searched."""

    name: str
    reserved: bool
    gpus: tuple[HeldGpu, ...]
    report: NodeReport | None  # from a source that keeps history
    seen: Sequence[Frame]
    jobs: Mapping[str, Job]  # by raw id
    start: float
    end: float

    @cached_property
    def samples(self) -> list[list[Sample]]:
        return [self._samples(gpu) for gpu in self.gpus]

    @cached_property
    def holders(self) -> set[Holder]:
        return {sample.holder for each in self.samples for sample in each if sample.holder}

    def _samples(self, gpu: HeldGpu) -> list[Sample]:
        if kept := _same_gpu(gpu, self.report):
            samples = [self._resolved(sample, gpu) for sample in kept.trace.samples]
        else:
            key = self.name, gpu.reading.label
            samples = [frame.samples[key] for frame in self.seen if key in frame.samples]
            samples.append(_present(gpu, self.end))
        return [sample for sample in samples if sample.time > self.start]

    def _resolved(self, sample: Sample, gpu: HeldGpu) -> Sample:
        holder = sample.holder
        if holder and (job := self.jobs.get(holder.job or "")):
            return sample._replace(holder=Holder(job.id, job.user))
        # Today's holder had it then only if it had already started.
        running = [job for job in gpu.jobs if job.start and job.start <= sample.time]
        if holder in (None, NOBODY) and running and not gpu.inferred:
            return sample._replace(holder=Holder(running[0].id, running[0].user))
        return sample


class Lane(NamedTuple):
    node: NodePast
    at: int

    @property
    def gpu(self) -> HeldGpu:
        return self.node.gpus[self.at]

    @property
    def samples(self) -> list[Sample]:
        return self.node.samples[self.at]


def _same_gpu(held: HeldGpu, report: NodeReport | None) -> Gpu | None:
    """By UUID where both have one; else by device number, which is all that gpudash knows."""
    ours = held.reading
    minor = ours.index if ours.minor is None else ours.minor
    for gpu in report.reading.devices() if report else ():
        if gpu.uuid and ours.uuid:
            if gpu.uuid == ours.uuid:
                return gpu
        elif gpu.slice_index == ours.slice_index and (
            gpu.index == ours.index if gpu.minor is None else gpu.minor == minor
        ):
            return gpu
    return None


def _present(gpu: HeldGpu, now: float) -> Sample:
    holder = {"free": NOBODY, "reserved": NOBODY, "down": OFFLINE, "lost": OFFLINE}.get(
        gpu.state or ""
    )
    if holder is None and (gpu.job_ids or gpu.users):
        holder = Holder(next(iter(gpu.job_ids), None), next(iter(gpu.users), None))
    recent = [s.util_pct for s in gpu.reading.trace.samples[-600:] if s.time > now - FRAME_EVERY_S]
    return Sample(now, mean(recent) if recent else gpu.reading.util_pct, holder=holder)


@rests_on("slurm", "slurm_past", "sge")
def _known_jobs(world: World) -> dict[str, Job]:
    queues = [queue for queue in (world.sge.data, world.slurm.data) if queue]
    past = world.slurm_past.data.rows if world.slurm_past.data else ()
    return {job.raw_id: job for jobs in (past, *(q.ended + q.rows for q in queues)) for job in jobs}


def _kept_reports(world: World) -> dict[str, NodeReport]:
    sources = ("gpudash", "prometheus" if world.timeline_s == HOUR else "prometheus_past")
    named = ((node_of(world, r), r) for source in sources for r in reports_of(world, source))
    return {node.name if node else report.node: report for node, report in named}


def lanes(world: World) -> list[Lane]:
    kept, jobs, start = _kept_reports(world), _known_jobs(world), world.now - world.timeline_s
    nodes = (
        NodePast(
            use.node.name,
            use.node.reserved,
            use.gpus,
            kept.get(use.node.name),
            world.seen,
            jobs,
            start,
            world.now,
        )
        for use in gpu_nodes(world)
    )
    return [Lane(node, at) for node in nodes for at in range(len(node.gpus))]


@rests_on("prometheus", "prometheus_past")
def lacks_owners(world: World) -> bool:
    """dcgm-exporter names a job but not its user; for a job that has ended, only sacct can."""
    reports = reports_of(world, "prometheus") + reports_of(world, "prometheus_past")
    holders = (s.holder for r in reports for gpu in r.reading.devices() for s in gpu.trace.samples)
    return any(holder and holder.job and not holder.user for holder in holders)


def witnessed(world: World) -> tuple[Frame, ...]:
    """The frames, with one of the present if it is time. Old ones thin out, to bound memory."""
    seen = world.seen
    if seen and 0 <= world.now - seen[-1].time < FRAME_EVERY_S:
        return seen
    kept = _kept_reports(world)
    # An allocation that is not being polled is not being witnessed.
    current = all(
        snapshot.data is None or (snapshot.age_s(world.now) or 0) < 6 * MINUTE
        for snapshot in (world.slurm, world.sge)
    )
    shared: dict[Sample, Sample] = {}
    samples = {
        (gpu.node, gpu.reading.label): shared.setdefault(sample := _present(gpu, world.now), sample)
        for gpu in cluster_gpus(world)
        if gpu.node not in kept and (current or gpu.report)
    }
    if not samples:
        return seen
    frames = [frame for frame in seen if frame.time > world.now - WEEK] + [
        Frame(world.now, samples)
    ]
    if len(frames) > max(8, min(MAX_FRAMES, MAX_SEEN_SAMPLES // len(samples))):
        del frames[_least_missed(frames, world.now)]
    return tuple(frames)


def _least_missed(frames: Sequence[Frame], now: float) -> int:
    """The frame that leaves the smallest gap for its age."""

    def gap(at: int) -> float:
        return (frames[at + 1].time - frames[at - 1].time) / (now - frames[at].time + HOUR)

    return min(range(1, len(frames) - 1), key=gap)
