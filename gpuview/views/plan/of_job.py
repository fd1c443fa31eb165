"""What to plan for a job that exists: its own request, with what its run has shown."""

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import cause_of_run
from gpuview.analysis.verdicts.rules.log_health import TIME_MARGIN
from gpuview.analysis.verdicts.rules.next_time import enough_memory
from gpuview.logs.causes import OOM_KILL, TIME_LIMIT
from gpuview.model.finding import Finding
from gpuview.model.job import JobRow, Options
from gpuview.model.job_size import JobSize
from gpuview.model.plan import PlanQuery
from gpuview.model.source import Request
from gpuview.model.units import format_duration, format_size
from gpuview.schedulers.slurm.options import MEMORY_FORMS, size_in_options, time_in_options
from gpuview.views.jobs.examine import examined
from gpuview.views.jobs.remedy import query_for
from gpuview.views.jobs.requests import (
    accounting_requests,
    recording_requests,
    requests_for_many,
    script_of,
    script_request,
)

GROWTH = 2  # where a job was killed, and nothing tells how much it would have needed


def requests_of_job(row: JobRow, state: ClusterState) -> list[Request]:
    job = row.job
    if not job.has_ended:
        return [script_request(job, state)]
    evidence = *accounting_requests(job), *requests_for_many([job], state, ("logs", "gpus"))
    return [script_request(job, state), *evidence, *recording_requests(job, state)]


def query_of_job(row: JobRow, given: Options, state: ClusterState) -> PlanQuery | None:
    """Returns the query that plans this job again, or None while its script is still loading."""
    if (script := script_of(row.job, state)).status == "loading":
        return None
    row = examined(row, state).row
    job, more = row.job, _more_than_it_had(row, given)
    query = query_for(job, (*more.items(), *given), script.data.options if script.data else None)
    if job.state == "PENDING":
        return query
    had_bytes = (job.mem_bytes or 0) // max(1, len(job.nodes))
    is_measured = job.state == "COMPLETED" and not more
    return query._replace(
        needs=JobSize(
            mem_bytes=(is_measured and enough_memory(job))
            or had_bytes * (GROWTH if "mem" in more else 1),
            time_s=TIME_MARGIN * (job.elapsed_s or 0) if is_measured else job.limit_s,
        )
    )


def note_on_job(row: JobRow, given: Options, state: ClusterState) -> str | None:
    """Returns a sentence on how the plan differs from the job, or fails to, where it was killed."""
    row = examined(row, state).row
    job, cause, more = row.job, cause_of_run(row), _more_than_it_had(row, given)
    if "mem" in more:
        had = format_size((job.mem_bytes or 0) / max(1, len(job.nodes)))
        return f"It ran out of memory with {had}, so this is for twice that, which is a guess."
    if _is(cause, TIME_LIMIT.kind) and "time" not in dict(given):
        stopped = f"It reached its time limit of {format_duration(job.limit_s or 0)}"
        if "time" in more:
            return f"{stopped}, so this is for the time that its progress suggests."
        return f"{stopped}, and will again unless it resumes or you give --time."
    return None


def _more_than_it_had(row: JobRow, given: Options) -> dict[str, str]:
    job, cause, named = row.job, cause_of_run(row), dict(given).keys()
    if _is(cause, OOM_KILL.kind) and job.mem_bytes and named.isdisjoint(MEMORY_FORMS):
        return {"mem": size_in_options(GROWTH * job.mem_bytes / max(1, len(job.nodes)))}
    time_s = cause.next_size.time_s if cause and cause.next_size else None
    return {"time": time_in_options(time_s)} if time_s and "time" not in named else {}


def _is(cause: Finding | None, kind: str) -> bool:
    return cause is not None and cause.kind == kind
