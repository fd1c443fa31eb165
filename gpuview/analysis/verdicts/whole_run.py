"""Ties readings to a run: those of its whole time, and those that are current."""

from collections.abc import Iterable, Iterator, Sequence

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.recorded import ORIGIN
from gpuview.analysis.schedule import Schedule
from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.analysis.verdicts.stalls import as_at
from gpuview.model.gpu import Gpu, Sample, Trace
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job
from gpuview.model.readings import NodeReport
from gpuview.model.recording import Recording
from gpuview.model.sampling import covered_from
from gpuview.model.snapshot import Listing
from gpuview.model.units import MINUTE, percent
from gpuview.schedulers.dialects import DIALECTS

LONGEST_UNREAD_END_S = 5 * MINUTE  # readings that stop earlier do not tell how a run ended


def recorded_gpus(job: Job, recordings: Iterable[Recording]) -> tuple[GpuEvidence, ...]:
    """Returns the job's GPUs by its recordings. Of two that saw one GPU, the later one counts."""
    found = {
        (each.name.node, gpu.reading.key): _of_run(job, each.name.node, gpu.reading, ORIGIN, 0)
        for each in sorted(recordings, key=lambda each: each.last.time)
        for gpu in each.gpus
    }
    return tuple(found.values())


def exported_gpus(
    job: Job, reports: Listing[NodeReport] | None, schedule: Schedule
) -> tuple[GpuEvidence, ...]:
    """Returns the job's GPUs by an exporter: those that name it, or all of its whole nodes."""
    if not reports:
        return ()
    nodes = [schedule.node_named(name, job.cluster) for name in job.nodes]
    has_whole_nodes = job.gpus == sum(len(node.gpus) if node else 0 for node in nodes)
    ids = DIALECTS[job.scheduler].process_ids(job)

    def is_its_own(sample: Sample) -> bool:
        return sample.holder.job in ids if sample.holder else has_whole_nodes

    found = []
    for report in reports.rows:
        node = schedule.node_of(report)
        for gpu in report.reading.devices():
            if own := tuple(s._replace(holder=None) for s in gpu.trace.samples if is_its_own(s)):
                reading = as_at(gpu._replace(holders=None, trace=Trace(own)), own[-1].time)
                name = node.name if node else report.node
                found.append(_of_run(job, name, reading, report.origin, report.step_s))
    return tuple(found)


def _of_run(job: Job, node: str, gpu: Gpu, origin: str, step_s: float) -> GpuEvidence:
    """A running job is judged only where a current reading joins these."""
    read_at = gpu.trace.samples[-1].time
    reaches_its_end = job.has_ended and read_at >= (job.end or 0) - LONGEST_UNREAD_END_S
    return GpuEvidence(node, gpu, origin, read_at, step_s, is_outdated=not reaches_its_end)


def with_current_readings(evidence: JobEvidence, held: Sequence[HeldGpu]) -> JobEvidence:
    """Returns a running job's evidence with its GPUs' latest readings, each after its past."""
    if not held:
        return evidence
    past = list(evidence.gpus or ())
    current = []
    for gpu in held:
        reading = gpu.reading
        same = next((each for each in past if _is_same_gpu(each, gpu)), None)
        if same:
            past.remove(same)
            reading = reading._replace(trace=_continued(same.reading.trace, reading.trace))
        origin, step_s = (gpu.report.origin, gpu.report.step_s) if gpu.report else ("", 0)
        read_at = gpu.report.taken_at if gpu.report else 0
        current.append(GpuEvidence(gpu.node, reading, origin, read_at, step_s, gpu.idle_s))
    # Where a GPU cannot be matched, its past would be drawn as a further GPU.
    measured_nodes = {node_key(gpu.node) for gpu in held}
    others = (gpu for gpu in past if node_key(gpu.node) not in measured_nodes)
    return evidence._replace(gpus=(*current, *others))


def _is_same_gpu(past: GpuEvidence, now: HeldGpu) -> bool:
    if past.reading.uuid and now.reading.uuid:
        return past.reading.uuid == now.reading.uuid
    return (node_key(past.node), past.reading.label) == (node_key(now.node), now.reading.label)


def _continued(whole: Trace, recent: Trace) -> Trace:
    first_recent = recent.samples[0].time if recent.samples else float("inf")
    between = (each for each in recent.earlier if each.time > whole.samples[-1].time)
    before = (each for each in (*whole.samples, *between) if each.time < first_recent)
    return recent._replace(earlier=tuple(before))


def with_usage_of(gpus: Sequence[GpuEvidence], run: Job) -> Job:
    """Adds the mean utilisation of these GPUs to a run that has no figure for each of its own."""
    if not gpus or run.usage.gpu_utils:
        return run
    totals = [(gpu, *_measured_and_busy_s(gpu.reading.trace.since(0))) for gpu in gpus]
    each = tuple((gpu.node, gpu.reading.label, percent(b, m)) for gpu, m, b in totals)
    measured_s = sum(measured for _, measured, _ in totals)
    held_s = max(run.gpus or 0, len(gpus)) * (run.elapsed_s or 0)
    if run.usage.gpu_util_pct is not None or not measured_s:
        return run.with_usage(gpu_utils=each)
    return run.with_usage(
        gpu_util_pct=percent(sum(busy for _, _, busy in totals), measured_s),
        gpu_origin=gpus[0].origin,
        gpu_utils=each,
        gpus_measured=len(gpus),
        gpu_coverage_pct=percent(min(measured_s + len(gpus) * gpus[0].step_s, held_s), held_s),
    )


def _measured_and_busy_s(samples: Sequence[Sample]) -> tuple[float, float]:
    weighted = list(_weighted(samples))
    return sum(s for s, _ in weighted), sum(s * pct / 100 for s, pct in weighted)


def _weighted(samples: Sequence[Sample]) -> Iterator[tuple[float, float]]:
    """Yields the seconds that each sample stands for, with its utilisation."""
    times = [sample.time for sample in samples]
    for at, sample in enumerate(samples):
        if sample.util_pct is not None:
            yield sample.time - covered_from(times, at), sample.util_pct
