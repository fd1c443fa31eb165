"""Keeps a job's page on that job when it starts, ends or leaves the queue."""

from gpuview.analysis.history.usage import counted_in
from gpuview.analysis.labels import typed_job
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.gather import with_accounting
from gpuview.model import roles
from gpuview.model.history import RunQuery
from gpuview.model.job import COMPLETING, LEFT_THE_QUEUE, RESIZING, Job, JobRow, Span
from gpuview.views.jobs.columns import row_key


def run_query(job: Job) -> RunQuery:
    return RunQuery(job.raw_id, job.submit, job.start, job.end if job.has_ended else None)


def ended_row(job: Job, state: ClusterState) -> JobRow:
    typed = typed_job(job, state.schedule.inventory, state.settings.gpu_labels)
    return counted_in(Span(0, state.now), typed)


def as_it_ended(row: JobRow, accounted: Job | None, state: ClusterState) -> JobRow:
    """Returns a completing job's row with accounting's ending, if that is of the same run."""
    job = row.job
    is_its_ending = accounted and accounted.is_ending_known and accounted.run_key == job.run_key
    if job.state != COMPLETING or not accounted or not is_its_ending or accounted.state == RESIZING:
        return row
    ended = job._replace(
        state=accounted.state, exit_code=accounted.exit_code, signal=accounted.signal
    )
    return ended_row(with_accounting(ended, accounted), state)


def _accounted_ending(job: Job, state: ClusterState) -> Job | None:
    return state.snapshots.first(roles.RUN_ENDING, run_query(job), job).data


def follow_job(row: JobRow, state: ClusterState) -> JobRow | None:
    """Returns the job's row as it is now, even after the job has left the queue.

    Returns None only for the row of an array's pending tasks, once none of them is pending.
    """
    job = row.job
    if row.members or job.is_ending_known:
        return row
    if listed := state.jobs.find(job.key):
        return as_it_ended(listed, _accounted_ending(listed.job, state), state)
    if job.array and job.state == "PENDING" and (job.tasks > 1 or "[" in job.id):
        rows = state.jobs.rows.get(job.scheduler, ())  # its id changes as its tasks start
        return next((each for each in rows if row_key(each) == row_key(row)), None)
    answers = state.schedule.of(job)
    if not answers or not answers.queue or (answers.queue_read_at or 0) < (job.submit or 0):
        return row
    if not answers.queue.would_have(job):
        return row
    ended = next((each for each in answers.queue.ended if each.key == job.key), None)
    if job.state == LEFT_THE_QUEUE:
        ended = ended or _accounted_ending(job, state)
    if ended:
        return ended_row(ended, state)
    if answers.queue.warning:  # its record may be one that could not be read
        return row
    return JobRow(job.with_unknown_ending())


def rerun_of(row: JobRow, state: ClusterState) -> JobRow | None:
    """Returns the row of the job's later run, if the job has been requeued.

    A requeued job keeps its id, and may have ended again.
    """
    answers = state.schedule.of(row.job)
    ended = answers.queue.ended if answers and answers.queue else ()
    again = (counted_in(Span(0, state.now), job) for job in ended if job.key == row.job.key)
    latest = state.jobs.find(row.job.key) or next(again, None)
    return latest if latest and (latest.job.submit or 0) > (row.job.submit or 0) else None
