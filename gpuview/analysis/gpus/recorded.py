"""Ties recordings to their runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuview.analysis.schedule import Schedule
from gpuview.model.gpu import Holder, NodeReading
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, Usage
from gpuview.model.readings import NodeReport
from gpuview.model.recording import RecordedGpu, Recording, RecordingName, can_read_recordings
from gpuview.model.snapshot import Listing
from gpuview.model.units import mean, percent

ORIGIN = "recording"
MAX_AGE_S = 120  # NFS may show a file's new end a minute late
LITTLE_MISSING_S, MOSTLY_MEASURED_PCT = 60, 80
IDLE_NODE_SHARE = 0.01  # of the busiest node's CPU time


def my_running_jobs(schedule: Schedule, me: str) -> list[Job]:
    return [job for _, queue in schedule.queues() for job in queue.by_user.get(me, ()) if job.nodes]


def recordable_jobs(schedule: Schedule, me: str) -> list[Job]:
    """Returns the running jobs whose recordings I may read."""
    return [
        job
        for _, queue in schedule.queues()
        for user, jobs in queue.by_user.items()
        if can_read_recordings(me, user)
        for job in jobs
        if job.nodes
    ]


def _grouped(
    recordings: Iterable[Recording], key: Callable[[RecordingName], str]
) -> Mapping[str, Sequence[Recording]]:
    found = defaultdict(list)
    for recording in recordings:
        found[key(recording.name)].append(recording)
    return dict(found)


def by_raw_id(recordings: Iterable[Recording]) -> Mapping[str, Sequence[Recording]]:
    return _grouped(recordings, lambda name: name.raw_id)


def of_run(run: Job, recordings: Iterable[Recording]) -> list[Recording]:
    """Returns the run's recordings. For root, a file speaks only of what its owner's run holds."""
    return [
        _within(run, each) if each.owner else each
        for each in recordings
        if each.name.is_of(run)
        and (not each.owner or (each.owner == run.user and each.name.node in run.nodes))
    ]


def _within(run: Job, recording: Recording) -> Recording:
    """Returns the recording without the GPUs that the run is known not to hold."""
    if (held := run.gpu_indices.get(recording.name.node)) is None:
        return recording
    return recording._replace(gpus=tuple(x for x in recording.gpus if x.reading.index in held))


def as_report(recordings: Sequence[Recording], me: str) -> NodeReport:
    """Returns one report from the recordings of one run on one node.

    If two recorders saw the same GPU, the later reading counts.
    """
    name, holder = recordings[0].name, Holder(recordings[0].name.raw_id, me)
    latest = max(each.last.time for each in recordings)
    gpus = {
        gpu.reading.key: gpu.reading._replace(holders=(holder,))
        for each in sorted(recordings, key=lambda each: each.last.time)
        for gpu in each.gpus
        if latest - each.last.time < MAX_AGE_S
    }
    in_order = sorted(gpus.values(), key=lambda gpu: (gpu.index, gpu.slice_index or 0))
    return NodeReport(
        node_key(name.node),
        ORIGIN,
        latest,
        NodeReading(tuple(in_order)),
        cluster=name.cluster or None,
        max_age_s=MAX_AGE_S,
        of_jobs=True,
    )


def _by_node(recordings: Iterable[Recording]) -> Mapping[str, Sequence[Recording]]:
    return _grouped(recordings, lambda name: name.node)


def current_reports(
    jobs: Sequence[Job], recordings: Listing[Recording] | None
) -> Listing[NodeReport]:
    recorded = by_raw_id(recordings.rows if recordings else ())
    reports = (
        replace(as_report(on_node, job.user), cluster=job.cluster)
        for job in jobs
        for on_node in _by_node(of_run(job, recorded.get(job.raw_id, ()))).values()
    )
    return Listing(tuple(reports))


def _gpus(recordings: Iterable[Recording]) -> Iterator[tuple[str, RecordedGpu]]:
    """Yields each GPU once with its node, adding up the totals of a recorder started twice."""
    found: dict[tuple[str, str], list[RecordedGpu]] = defaultdict(list)
    for recording in recordings:
        for gpu in recording.gpus:
            found[recording.name.node, gpu.reading.key].append(gpu)
    for (node, _), parts in found.items():
        peaks = [part.mem_peak_bytes for part in parts if part.mem_peak_bytes is not None]
        whole = parts[-1]._replace(
            measured_s=sum(part.measured_s for part in parts),
            busy_s=sum(part.busy_s for part in parts),
            mem_peak_bytes=max(peaks, default=None),
        )
        yield node, whole


def _mean_util(*gpus: RecordedGpu) -> float | None:
    """Returns the GPUs' mean utilisation, rounded so that a steady 77% is exactly that."""
    util_pct = percent(sum(gpu.busy_s for gpu in gpus), sum(gpu.measured_s for gpu in gpus))
    return util_pct and round(util_pct, 10)


def with_recorded_usage(run: Job, recordings: Iterable[Recording]) -> Job:
    """Adds the recordings' figures for the whole run, where accounting has none or worse ones."""
    if not (own := of_run(run, recordings)):
        return run
    usage, gpus, nodes = run.usage, list(_gpus(own)), _by_node(own)
    measured_s = sum(gpu.measured_s for _, gpu in gpus)
    if usage.gpu_util_pct is None and measured_s:
        held_s = max(run.gpus or 0, len(gpus)) * (run.elapsed_s or 0)
        usage = usage._replace(
            gpu_util_pct=_mean_util(*(gpu for _, gpu in gpus)),
            gpu_origin=ORIGIN,
            gpu_utils=tuple((node, gpu.reading.label, _mean_util(gpu)) for node, gpu in gpus),
            gpus_measured=sum(bool(gpu.measured_s) for _, gpu in gpus),
            gpu_coverage_pct=percent(min(measured_s, held_s), held_s),
        )
    if usage.gpu_mem_pct is None and (
        peak := max((gpu.mem_peak_bytes or 0 for _, gpu in gpus), default=0)
    ):
        shares = (percent(gpu.mem_peak_bytes, gpu.reading.mem_total_bytes) for _, gpu in gpus)
        usage = usage._replace(gpu_mem_pct=mean(shares), gpu_mem_bytes=peak)
    if len(nodes) == len(run.nodes) and all(_saw_its_end(run, each) for each in nodes.values()):
        usage = _with_host_usage(usage, list(nodes.values()))
    return run._replace(usage=usage)


def _with_host_usage(usage: Usage, by_node: Sequence[Sequence[Recording]]) -> Usage:
    """Adds the recorded CPU time and memory to the usage, unless some work may have gone unseen.

    Ranks that were started by ssh are none of the job's processes, so their nodes look idle.
    """
    cpu_s = [max(each.last.cpu_s for each in on_node) for on_node in by_node]
    if usage.is_partly_accounted or min(cpu_s) < IDLE_NODE_SHARE * max(cpu_s):
        return usage
    peak = sum(max(each.mem_peak_bytes for each in on_node) for on_node in by_node)
    ceilings = [max(each.cgroup_peak_bytes or 0 for each in on_node) for on_node in by_node]
    # With a cgroup, the recorder counts shared pages once, and samples at each new peak.
    is_better = all(ceilings) or usage.peak_has_page_cache or not usage.mem_peak_bytes
    return usage._replace(
        cpu_s=usage.cpu_s or sum(cpu_s),
        mem_peak_bytes=peak if is_better else usage.mem_peak_bytes,
        peak_has_page_cache=False,
        mem_ceiling_bytes=max(ceilings) if all(ceilings) else usage.mem_ceiling_bytes,
    )


def _saw_its_end(run: Job, recordings: Sequence[Recording]) -> bool:
    until = run.end or (run.start or 0) + (run.elapsed_s or 0)
    return max(each.last.time for each in recordings) > until - LITTLE_MISSING_S


def is_partly_measured(run: Job) -> bool:
    """Returns whether the run's mean utilisation leaves out much of its time."""
    covered_pct = run.usage.gpu_coverage_pct
    if covered_pct is None or covered_pct >= MOSTLY_MEASURED_PCT:
        return False
    return (100 - covered_pct) / 100 * (run.elapsed_s or 0) > LITTLE_MISSING_S
