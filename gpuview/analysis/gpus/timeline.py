"""Builds each GPU's history: who held it at each time, and how busy it was."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from gpuview.analysis.gpus.cluster import GpuNodes
from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.job_gpus import by_job, slots_of
from gpuview.analysis.gpus.recorded import as_report
from gpuview.analysis.schedule import Schedule
from gpuview.model import roles
from gpuview.model.gpu import NOBODY, OFFLINE, RESERVED, Gpu, Holder, Sample
from gpuview.model.job import Job, JobKey
from gpuview.model.node import Node, NodeId
from gpuview.model.readings import WINDOWS, Frame, NodeReport
from gpuview.model.recording import Recording
from gpuview.model.snapshot import Listing
from gpuview.model.snapshots import Snapshots
from gpuview.model.units import HOUR, MINUTE, mean

FRAME_EVERY_S = MINUTE

_HOLDER_BY_STATE: Mapping[str | None, Holder] = {
    "free": NOBODY,
    "reserved": RESERVED,
    "down": OFFLINE,
    "faulty": OFFLINE,
    "lost": OFFLINE,
}


class RunSamples(NamedTuple):
    """One job's samples on one GPU, from a source that reports by job and not by node."""

    slot: int
    samples: Sequence[Sample]  # never empty


@dataclass(frozen=True, eq=False)
class NodeTimeline:
    """The history of one node's GPUs.

    Samples are computed lazily, so only the nodes that are drawn or searched cost time.
    """

    node: Node
    gpus: tuple[HeldGpu, ...]
    report: NodeReport | None  # from a source that keeps history
    frames: Sequence[Frame]
    jobs: Mapping[JobKey, Job]  # by raw id
    start: float
    end: float
    runs: Sequence[RunSamples] = ()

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
            key = self.node.id, gpu.reading.label
            samples = [frame.samples[key] for frame in self.frames if key in frame.samples]
            samples.append(current_sample(gpu, self.end))
        for run in (run.samples for run in self.runs if run.slot == gpu.slot):
            others = (each for each in samples if not run[0].time <= each.time <= run[-1].time)
            samples = sorted((*others, *run), key=attrgetter("time"))
        return [sample for sample in samples if sample.time > self.start]

    def _resolved(self, sample: Sample, gpu: HeldGpu) -> Sample:
        """Returns the sample with its holder filled in from what the scheduler knows."""
        holder = sample.holder
        node = self.node
        # An exporter's job id is one of the scheduler that runs that node.
        key = JobKey(node.scheduler or "", node.cluster, (holder and holder.job) or "")
        if job := self.jobs.get(key):
            return sample._replace(holder=Holder(job.id, job.user))
        # A sample is today's holder's only if it had the GPU for all the time that it sums up.
        since = sample.time - (self.report.step_s if self.report else 0)
        running = [job for job in gpu.jobs if job.start and job.start <= since]
        if holder in (None, NOBODY) and running and not gpu.inferred:
            return sample._replace(holder=Holder(running[0].id, running[0].user))
        return self._with_unheld_state(sample, gpu)

    def _with_unheld_state(self, sample: Sample, gpu: HeldGpu) -> Sample:
        """Returns the sample marked as down or reserved, if the scheduler says it was so then.

        An exporter cannot tell a GPU that is down or reserved from one that is free.
        """
        if sample.holder in (None, NOBODY) and not sample.util_pct and not gpu.is_held:
            since = state_since(gpu, self.node)
            if since is not None and since <= sample.time:
                return sample._replace(holder=current_holder(gpu))
        return sample


def _same_gpu(held: HeldGpu, report: NodeReport | None) -> Gpu | None:
    """Returns the report's entry for this GPU, if it has one.

    They are matched by UUID where both have one, and otherwise by device number, which is all that
    gpudash knows.
    """
    if not report:
        return None
    ours = held.reading
    minor = ours.index if ours.minor is None else ours.minor
    for gpu in report.reading.devices():
        if gpu.uuid and ours.uuid:
            if gpu.uuid == ours.uuid:
                return gpu
        elif gpu.slice_index == ours.slice_index and (
            gpu.index == ours.index if gpu.minor is None else gpu.minor == minor
        ):
            return gpu
    return None


class KeptReadings(NamedTuple):
    """An answer of a source that keeps history."""

    reports: Listing[NodeReport]
    window_s: int
    has_longer_windows: bool = False  # if so, its last hour is not reused for those windows


def kept_readings(snapshots: Snapshots) -> list[KeptReadings]:
    """Returns the answers of all sources that keep history.

    If two know a node, the later one wins.
    """
    with_longer = {source.label for source in snapshots.of(roles.PAST_READINGS)}
    hours = [
        KeptReadings(snapshot.data, HOUR, source.label in with_longer)
        for source, snapshot in reversed(snapshots.of(roles.HOUR_OF_READINGS).items())
        if snapshot.data
    ]
    longer = snapshots.with_data(roles.PAST_READINGS)
    return hours + [KeptReadings(reports, window_s) for _, window_s, reports in longer]


def recorded_windows(snapshots: Snapshots) -> list[tuple[int, Listing["Recording"]]]:
    answers = snapshots.with_data(roles.RECORDED_SERIES)
    return [(query.window_s, recordings) for _, query, recordings in answers if query.window_s]


def past_jobs(snapshots: Snapshots) -> list[Listing[Job]]:
    return [jobs for _, _, jobs in snapshots.with_data(roles.PAST_JOBS)]


@dataclass(frozen=True, eq=False)
class Past:
    """Earlier readings and jobs, for the timeline."""

    # By the window's length, and then by node.
    reports: Mapping[int, Mapping[NodeId, NodeReport]] = field(default_factory=dict)
    jobs: Mapping[JobKey, Job] = field(default_factory=dict)  # named in readings; by raw id
    # dcgm-exporter names a job but not its user. Once the job has ended, only accounting can.
    lacks_owners: bool = False
    # By the window's length and the node.
    runs: Mapping[tuple[int, NodeId], Sequence[RunSamples]] = field(default_factory=dict)


def join_past(
    schedule: Schedule,
    kept: Sequence[KeptReadings],
    accounted: Sequence[Listing[Job]],
    recorded: Sequence[tuple[int, Listing["Recording"]]],
    me: str,
) -> Past:
    reports: dict[int, dict[NodeId, NodeReport]] = {window_s: {} for window_s in WINDOWS.values()}
    holders: set[Holder | None] = set()
    of_jobs = [
        (window_s, as_report([each], me)) for window_s, listing in recorded for each in listing.rows
    ]
    for answer in kept:
        by_node = {}
        for report in answer.reports.rows:
            if report.of_jobs:
                of_jobs.insert(0, (answer.window_s, report))  # a recording, later, wins
                continue
            node = schedule.node_of(report)
            by_node[node.id if node else (None, report.node)] = report
            for gpu in report.reading.devices():
                holders.update(map(attrgetter("holder"), gpu.trace.samples))
        serves_all = answer.window_s == HOUR and not answer.has_longer_windows
        for window_s in reports if serves_all else [answer.window_s]:
            reports[window_s] |= by_node
    holders.update(
        holder
        for _, report in of_jobs
        for gpu in report.reading.gpus
        for holder in gpu.holders or ()
    )
    named = {holder.job for holder in holders if holder}
    listings = [listing.rows for listing in accounted]
    for _, queue in schedule.queues():
        listings += queue.ended, queue.rows
    jobs = {
        JobKey(job.scheduler, job.cluster, job.raw_id): job
        for listing in listings
        for job in listing
        if job.raw_id in named
    }
    runs: dict[tuple[int, NodeId], list[RunSamples]] = {}
    for window_s, report in of_jobs:
        if node := schedule.node_of(report):
            runs.setdefault((window_s, node.id), []).extend(_runs_on(node, report, jobs))
    lacks_owners = any(holder and holder.job and not holder.user for holder in holders)
    return Past(reports, jobs, lacks_owners, runs)


def _runs_on(node: Node, report: NodeReport, jobs: Mapping[JobKey, Job]) -> Iterator[RunSamples]:
    for raw_id, gpus in by_job(report.reading.gpus).items():
        job = jobs.get(JobKey(node.scheduler or "", node.cluster, raw_id))
        is_this_run = job is not None and (job.start or 0) <= (report.taken_at or math.inf)
        slots = slots_of(gpus, job if is_this_run else None, node.name, report)
        for gpu, slot in zip(gpus, slots, strict=True):
            holder = Holder(job.id, job.user) if job else next(iter(gpu.holders or ()))
            if slot is not None and gpu.trace.samples:
                yield RunSamples(slot, [each._replace(holder=holder) for each in gpu.trace.samples])


def node_pasts(
    nodes: GpuNodes, past: Past, frames: Sequence[Frame], now: float, window_s: int
) -> list[NodeTimeline]:
    reports = past.reports.get(window_s, {})
    return [
        NodeTimeline(
            node=use.node,
            gpus=use.gpus,
            report=reports.get(use.node.id),
            frames=frames,
            jobs=past.jobs,
            start=now - window_s,
            end=now,
            runs=past.runs.get((window_s, use.node.id), ()),
        )
        for use in nodes.rows
    ]


def current_holder(gpu: HeldGpu) -> Holder | None:
    if gpu.state in _HOLDER_BY_STATE or not (gpu.job_ids or gpu.users):
        return _HOLDER_BY_STATE.get(gpu.state)
    job, user = next(iter(gpu.job_ids), None), next(iter(gpu.users), None)
    return Holder(job, user, inferred=gpu.inferred)


def state_since(gpu: HeldGpu, node: Node) -> float | None:
    """Returns when the GPU got its present holder, went down or was reserved, by the scheduler."""
    if gpu.is_held:
        return gpu.jobs[0].start if gpu.jobs else None
    if gpu.state == "down" and not node.in_service:
        return node.reason_at
    return node.reserved_at if gpu.state == "reserved" else None


def current_sample(gpu: HeldGpu, now: float) -> Sample:
    recent = [s.util_pct for s in gpu.reading.trace.samples if s.time > now - FRAME_EVERY_S]
    return Sample(now, mean(recent) if recent else gpu.reading.util_pct, holder=current_holder(gpu))
