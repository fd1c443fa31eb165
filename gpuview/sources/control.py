"""Acts on jobs, then reads them again to check: scancel exits 0 even if it did nothing."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpuview.model.actions import JobAction, Signal, Update, verb_of
from gpuview.model.backend import Outcome
from gpuview.model.job import ENDED_STATES, Job, JobId, Queue
from gpuview.model.snapshot import SourceError
from gpuview.schedulers.commands import Batch, batches, command_lines, is_as_shown, records_of
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.command import Result, Runner
from gpuview.sources.schedulers import SGE_COMMANDS, SLURM_COMMANDS, for_cluster
from gpuview.sources.sge.my_jobs import jobs_of
from gpuview.sources.slurm.queue import has_steps
from gpuview.sources.slurm.queue_parts import read_again
from gpuview.sources.slurm.site import Site

_PAST_TENSE = {
    "cancel": "cancelled",
    "hold": "held",
    "release": "released",
    "requeue": "requeued",
    "change": "changed",
    "signal": "signalled",
}
SIGNAL_TAKES_S = 1  # how long a signal may take to end a script that has no trap
RUN_ENDS_WITHIN_S = 10


class _Controller(NamedTuple):
    commands: Runner
    read_jobs: Callable[[Sequence[Job]], Queue]  # reads at least the given jobs again


_CONTROLLERS: Mapping[str, Callable[[str | None], _Controller]] = {
    SLURM.name: lambda cluster: _Controller(SLURM_COMMANDS, partial(read_again, Site(cluster))),
    GRID_ENGINE.name: lambda _: _Controller(
        SGE_COMMANDS, lambda jobs: jobs_of({job.user for job in jobs})
    ),
}


def control(
    jobs: Sequence[Job], action: JobAction, named_clusters: Collection[str] = ()
) -> list[Outcome]:
    """Applies the action to the jobs that are still as shown, and returns the outcomes."""
    return [
        Outcome(done, f"{batch.cluster}: {message}" if batch.cluster else message)
        for batch in batches(jobs, named_clusters)
        for done, message in _control(batch, action)
    ]


def _control(batch: Batch, action: JobAction) -> list[Outcome]:
    commands, read_jobs = _CONTROLLERS[batch.scheduler](batch.cluster)
    jobs = batch.targets
    verb = verb_of(action)

    def read() -> dict[str, list[Job]]:
        queue = read_jobs(jobs)
        return records_of(jobs, (*queue.ended, *queue.rows))

    try:
        before = read()
        refusals = {job.id: _refusal(job, action, before[job.id], batch.cluster) for job in jobs}
        accepted = batch._replace(targets=[job for job in jobs if not refusals[job.id]])
        results: list[Result[str]] = []
        for line in command_lines(action, accepted, before):
            if results:
                _wait_for_runs_to_end(read)
            results.append(commands.run(*line))
    except SourceError as error:
        return [Outcome(False, f"could not {verb}: {error}")]
    if results and isinstance(action, Signal):
        time.sleep(SIGNAL_TAKES_S)
    try:
        after = read() if results else before
    except SourceError as error:
        return [Outcome(False, f"asked to {verb}, but could not check the result: {error}")]
    error_line = _error_line(results[0]) if results else None
    return [
        Outcome(False, f"{job.id} {refusals[job.id]}")
        if refusals[job.id]
        else _outcome(job, action, before[job.id], after[job.id], error_line)
        for job in jobs
    ]


def _wait_for_runs_to_end(read: Callable[[], Mapping[str, Sequence[Job]]]) -> None:
    """Waits, for up to RUN_ENDS_WITHIN_S, until none of the jobs is COMPLETING.

    A job that is requeued while it runs is back in the queue only once its run has ended.
    """
    for _ in range(RUN_ENDS_WITHIN_S):
        if all(job.state != "COMPLETING" for records in read().values() for job in records):
            return
        time.sleep(1)


def _refusal(
    job: Job, action: JobAction, records: Sequence[Job], cluster: str | None
) -> str | None:
    """Returns why no command is sent for this job, if there is a reason."""
    past = _PAST_TENSE[verb_of(action)]
    if not records:
        forgotten = "is no longer known to the scheduler; b shows how to submit it again"
        return forgotten if job.has_ended else f"has ended meanwhile, and was not {past}"
    if not any(is_as_shown(job, each) for each in records):
        return f"{_describe_change(job, records[0])} meanwhile, and was not {past}"
    reaches_steps = isinstance(action, Signal) and action.to_steps
    if reaches_steps and not has_steps(for_cluster(SLURM_COMMANDS, cluster), job):
        return "has no step that a signal could reach"
    return None


def _describe_change(shown: Job, record: Job) -> str:
    if _is_ending(record) and not shown.has_ended:
        return "has ended"
    if shown.state == "PENDING":
        return "has started"
    if shown.has_ended or record.state in ("PENDING", shown.state):
        return "has been requeued"
    return f"has changed from {shown.state.lower()} to {record.state.lower()}"


def _error_line(result: Result[str]) -> str | None:
    if result.stderr.strip():
        return result.error_line
    # qdel and qhold print their errors on stdout.
    return replace(result, stderr=result.stdout).error_line if result.exit_code else None


def _outcome(
    target: Job,
    action: JobAction,
    before: Sequence[Job],
    after: Sequence[Job],
    error_line: str | None,
) -> Outcome:
    """Judges an action by the job's records, since a command's exit code says little."""
    is_held = DIALECTS[target.scheduler].is_held
    past = _PAST_TENSE[verb_of(action)]
    live = [job for job in after if not _is_ending(job)]
    waiting = [job for job in live if job.state == "PENDING"]
    if isinstance(action, Signal):
        if not error_line:
            since = "it still runs" if live else "it has ended since"
            return Outcome(bool(live), f"{target.id} got {action.name}, and {since}")
        done = False
    elif action == "requeue":  # a short job may have run and ended again
        submits = {job.submit for job in before}
        is_back = (job.submit not in submits or job.state == "COMPLETING" for job in after)
        done = bool(after) and all(is_back)
    elif action == "cancel":
        if target.state == "PENDING" and live and not waiting:
            return Outcome(False, _left_running_message(target, live, past))
        done = not live
    elif not live:
        return Outcome(False, f"{target.id} has ended")
    elif isinstance(action, Update):  # the change may have started it
        done = all(_is_updated(job, action) for job in waiting or live)
    elif action == "hold":
        if not waiting:
            return Outcome(False, _left_running_message(target, live, past))
        done = all(map(is_held, waiting))
    else:
        # In Grid Engine a dependency shows as a hold too, and is not the user's to release.
        is_free = not any(is_held(job) and not (job.flags and job.dependency) for job in waiting)
        done = is_free and not error_line
    if done:
        return Outcome(True, f"{target.id} {past}")
    cause = error_line or "the scheduler left it as it was"
    return Outcome(False, f"{target.id} was not {past}: {cause}")


def _is_updated(job: Job, update: Update) -> bool:
    """Returns whether the job's record shows every value that the update asked for.

    The scheduler may report a failure although it made the change, or the other way round.
    """
    dialect = DIALECTS[job.scheduler]
    throttle = JobId.parse(job.id).throttle or 0
    awaited = set(dialect.dependencies(job))
    wanted = set(dialect.dependencies(job._replace(dependency=update.dependency)))
    has_dependency = awaited <= wanted and (
        bool(job.dependency) or job.state != "PENDING" or not update.dependency
    )
    return all(
        (
            update.time_s is None or job.limit_s == update.time_s,
            update.partition is None
            or set((job.partition or "").split(",")) <= set(update.partition.split(",")),
            update.mem_bytes is None or job.mem_bytes == update.mem_bytes * (job.node_count or 1),
            update.throttle in (None, throttle) or "[" not in job.id,
            update.dependency is None or has_dependency,
        )
    )


def _left_running_message(target: Job, started: Sequence[Job], past: str) -> str:
    if len(started) == target.tasks:
        return f"{target.id} has started meanwhile, and was not {past}"
    ids = ", ".join(job.id for job in started)
    return f"{target.id}: waiting tasks {past}; started meanwhile, and not {past}: {ids}"


def _is_ending(job: Job) -> bool:
    return job.state in ENDED_STATES or job.state == "COMPLETING" or "deleting" in job.flags
