"""The tasks of an array as one row."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from operator import attrgetter

from gpuview.model.job import FAILED_STATES, GpuFraction, Job, JobKey, JobRow, Span, Usage, id_order
from gpuview.model.units import known_total, mean, total
from gpuview.schedulers.dialects import why_waiting


def job_row(job: Job, counted: Span | None = None) -> JobRow:
    """Returns the job's row, with the values that each search and sort would otherwise compute."""
    reason = why_waiting(job) if job.state == "PENDING" else None
    return JobRow(job, counted, job.id.isdecimal(), reason)


def fold_arrays(
    rows: Sequence[JobRow], unfolded: Collection[JobKey], by_task: bool = True
) -> list[JobRow]:
    """Returns the rows with a summary row for each array, in the place of its first task.

    The tasks of an array in `unfolded` follow that row: in task order if `by_task`, or else in the
    order given. The parts of a heterogeneous job are gathered at its first part.
    """
    # Most rows stand alone, and are copied in slices.
    related = [at for at, row in enumerate(rows) if not row.stands_alone]
    families: dict[JobKey, list[JobRow]] = {}
    family_at: dict[int, list[JobRow]] = {}
    for at in related:
        job = rows[at].job
        key = JobKey(job.scheduler, job.cluster, job.number)
        if key not in families:
            families[key] = family_at[at] = []
        families[key].append(rows[at])
    folded: list[JobRow] = []
    for before, at in pairwise([-1, *related, len(rows)]):
        folded += rows[before + 1 : at]
        members = family_at.get(at, [])
        if len(members) > 1 and members[0].job.array:
            summary = _summary([member.job for member in members])
            is_unfolded = summary.key in unfolded
            row = job_row(summary)
            reasons = (each.why_waiting for each in members if each.why_waiting)
            reason = row.why_waiting and next(reasons, row.why_waiting)
            folded.append(
                row._replace(why_waiting=reason, members=tuple(members), unfolded=is_unfolded)
            )
            if not is_unfolded:
                continue
            if by_task:
                members = sorted(members, key=lambda member: id_order(member.job.id))
        folded += members
    return folded


def _summary(tasks: Sequence[Job]) -> Job:
    """Returns one job that stands for an array's tasks.

    Its resources are the total of the running tasks, or one task's if none is running. Its
    GPU utilisation is that of all its tasks.
    """
    active = [job for job in tasks if job.nodes and job.state in ("RUNNING", "SUSPENDED")]
    active = active or [max(tasks, key=lambda job: job.elapsed_s or 0)]
    by_type: Counter[str] = Counter()
    for job in active:
        by_type.update(job.gpus_by_type)
    states = {job.state for job in tasks}
    notable = [state for state in ("RUNNING", "PENDING", *sorted(FAILED_STATES)) if state in states]
    nodes = tuple(sorted({node for job in tasks for node in job.nodes}))
    ends = [job.end for job in tasks if job.end is not None]
    number = tasks[0].array or ""
    peaks = (job.usage.gpu_util_peak_pct for job in tasks)
    usage = Usage(
        gpu_util_pct=_mean_util_pct(tasks),
        gpu_util_peak_pct=max((pct for pct in peaks if pct is not None), default=None),
        gpu_origin=next(filter(None, (job.usage.gpu_origin for job in tasks)), None),
        gpu_mem_pct=mean(job.usage.gpu_mem_pct for job in active),
        gpu_mem_bytes=active[0].usage.gpu_mem_bytes,
        gpus_measured=sum(job.usage.gpus_measured for job in active),
        mem_used_bytes=total(job.usage.mem_used_bytes for job in active),
        energy_j=known_total(job.usage.energy_j for job in tasks),
    )
    return active[0]._replace(
        id=number,
        raw_id=number,
        state=notable[0] if notable else active[0].state,
        tasks=sum(job.tasks for job in tasks),
        throttled_tasks=sum(job.throttled_tasks for job in tasks),
        nodes=nodes,
        node_count=len(nodes) or None,
        elapsed_s=max(job.elapsed_s or 0 for job in active),
        cpus=total(job.cpus for job in active),
        mem_bytes=total(job.mem_bytes for job in active),
        gpus=total(job.gpus for job in active),
        gpus_by_type=dict(by_type),
        gpu_fraction=_all_fractions(active),
        gpu_indices={},
        end=max(ends) if len(ends) == len(tasks) else None,
        exit_code=None,
        other_exit_code=None,
        signal=None,
        usage=usage,
    )


def _mean_util_pct(tasks: Sequence[Job]) -> float | None:
    """Returns the tasks' mean utilisation, weighted by the GPU time that was measured of each."""
    measured = [(job, pct) for job in tasks if (pct := job.usage.gpu_util_pct) is not None]
    weights = [_measured_gpu_s(job) for job, _ in measured]
    if not any(weights):
        return mean(pct for _, pct in measured)
    weighted = (weight * pct for weight, (_, pct) in zip(weights, measured, strict=True))
    return sum(weighted) / sum(weights)


def _measured_gpu_s(job: Job) -> float:
    coverage_pct = job.usage.gpu_coverage_pct
    share = 1 if coverage_pct is None else coverage_pct / 100
    return (job.gpu_amount or 1) * (job.elapsed_s or 0) * share


def _all_fractions(jobs: Sequence[Job]) -> GpuFraction | None:
    first = jobs[0].gpu_fraction
    return first and first._replace(gpus=total(job.gpu_share for job in jobs))


def task_states(rows: Iterable[JobRow]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (state, tasks), records in Counter(map(attrgetter("job.state", "job.tasks"), rows)).items():
        counts[state] += tasks * records
    return counts
