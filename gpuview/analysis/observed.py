"""Gathers, for each running job, what is known of it besides its GPUs' readings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpuview.analysis.gpus.local import LocalNode
from gpuview.analysis.gpus.recorded import MAX_AGE_S
from gpuview.analysis.jobs import JobTables
from gpuview.analysis.verdicts.evidence import Evidence, Observed
from gpuview.analysis.verdicts.logs import own_logs
from gpuview.model.job import Job, JobKey

CHECK_AGES_EVERY_S = 10


def jobs_of_interest(queues: JobTables, mine: Sequence[Job], evidence: Evidence) -> list[Job]:
    """Mine, and those whose logs were asked for."""
    keys = {job.key for job in mine}
    keys.update(run[0] for run in evidence.running_logs if isinstance(run, tuple))
    rows = (queues.find(key) for key in keys if key in queues.positions)
    return [row.job for row in rows if row]


def observations(
    jobs: Sequence[Job], evidence: Evidence, local: LocalNode, now: float
) -> Mapping[JobKey, Observed]:
    found = {job.key: _observed(job, evidence, now) for job in jobs}
    # Only the list of all processes has a job's data loaders.
    processes = defaultdict(list)
    for row in (*local.gpu_processes, *local.other_processes) if local.other_processes else ():
        if row.job:
            processes[row.job.key].append(row)
    for key, rows in processes.items():
        found[key] = found.get(key, Observed())._replace(processes=rows)
    return found


def _observed(job: Job, evidence: Evidence, now: float) -> Observed:
    recordings = evidence.recordings_of(job)
    return Observed(
        logs=own_logs(job, evidence.logs_of(job)),
        recordings=[each for each in recordings if now - each.last.time <= MAX_AGE_S],
        live=evidence.live_usage.get(job.raw_id),
    )
