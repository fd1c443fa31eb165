"""Acts on jobs, then reads them back: scancel exits 0 for doing nothing."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gpuview.model.actions import JobAction, Signal, Update, splits_a_record, task_numbers, verb_of
from gpuview.model.backend import Outcome
from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import ENDED_STATES, Job, JobId, Queue
from gpuview.model.record import replace
from gpuview.model.snapshot import SourceError
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.command import Result, Runner
from gpuview.sources.schedulers import SGE_COMMANDS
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
SIGNAL_TAKES_S = 1  # to end a script that has no trap


class _Controller(NamedTuple):
    commands: Runner
    read_jobs: Callable[[Sequence[Job]], Queue]  # reads at least these again


def _slurm(cluster: str | None) -> _Controller:
    site = Site(cluster)
    return _Controller(site.commands, partial(read_again, site))


_CONTROLLERS: Mapping[str, Callable[[str | None], _Controller]] = {
    SLURM.name: _slurm,
    GRID_ENGINE.name: lambda _: _Controller(
        SGE_COMMANDS, lambda jobs: jobs_of({job.user for job in jobs})
    ),
}


def control(
    jobs: Sequence[Job], action: JobAction, named_clusters: Collection[str] = ()
) -> list[Outcome]:
    """Each command goes to exactly one cluster, and names only the jobs that were chosen there."""
    batches = defaultdict(list)
    for job in sorted(jobs, key=lambda job: _must_still_wait(job, action)):
        cluster = job.cluster if job.cluster in named_clusters else None
        batches[job.scheduler, cluster, _must_still_wait(job, action)].append(job)
    return [
        Outcome(done, f"{cluster}: {message}" if cluster else message)
        for (scheduler, cluster, _), chosen in batches.items()
        for done, message in _control(_CONTROLLERS[scheduler](cluster), chosen, action)
    ]


def _must_still_wait(job: Job, action: JobAction) -> bool:
    """Whoever cancels or cuts short a job that was shown as waiting has not agreed to lose work."""
    is_a_change = isinstance(action, Update) and action.throttle is None
    return is_a_change or (action == "cancel" and job.state == "PENDING")


def _control(controller: _Controller, jobs: Sequence[Job], action: JobAction) -> list[Outcome]:
    dialect, (commands, read_queue), verb = DIALECTS[jobs[0].scheduler], controller, verb_of(action)
    only_waiting = _must_still_wait(jobs[0], action)

    def read() -> dict[str, list[Job]]:
        queue = read_queue(jobs)
        return _records(jobs, (*queue.rows, *queue.ended) if action == "requeue" else queue.rows)

    try:
        before = read()
        refusals = {job.id: _refusal(job, action, before[job.id], commands) for job in jobs}
        ids = [
            job_id
            for job in jobs
            if not refusals[job.id]
            and (job_id := _waiting_part(job, before[job.id]) if only_waiting else job.id)
        ]
        by_state = only_waiting and not any(splits_a_record(job, before[job.id]) for job in jobs)
        results = (
            [commands.run(*each) for each in dialect.commands(action, ids, by_state)] if ids else []
        )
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
        else judge(job, action, after[job.id], error_line, before[job.id])
        for job in jobs
    ]


def _refusal(job: Job, action: JobAction, records: Sequence[Job], commands: Runner) -> str | None:
    """Why no command is sent for it."""
    if not records:
        forgotten = "is no longer known to the scheduler; b shows how to submit it again"
        return forgotten if action == "requeue" else "had already ended"
    if action == "requeue" and job.has_ended and not all(each.has_ended for each in records):
        return "has been requeued already"
    if isinstance(action, Signal):
        if any(each.state != "RUNNING" for each in records):  # scancel would wait for its start
            return "is not running"
        if action.to_steps and not has_steps(commands, job):
            return "has no step that a signal could reach"
    return None


def _waiting_part(target: Job, records: Sequence[Job]) -> str | None:
    """The id of what still waits of it."""
    waiting = [job for job in records if job.state == "PENDING"]
    if len(waiting) == len(records) or not waiting:
        return target.id if waiting else None
    left = sorted(task_numbers(target) & set().union(*map(task_numbers, waiting)))
    return (
        DIALECTS[target.scheduler].tasks_id(target.number, compress_numbers(left)) if left else None
    )


def _error_line(result: Result[str]) -> str | None:
    if result.stderr.strip():
        return result.error_line
    # qdel and qhold print their errors on stdout.
    return replace(result, stderr=result.stdout).error_line if result.exit_code else None


def _records(targets: Sequence[Job], queue: Sequence[Job]) -> dict[str, list[Job]]:
    """For each target's id, the records of it or of its tasks."""
    by_number: dict[str, list[Job]] = defaultdict(list)
    by_id = {job.id: job for job in queue}
    for job in queue:
        by_number[job.number].append(job)

    def of(target: Job) -> list[Job]:
        if target.id in by_id:
            return [by_id[target.id]]
        wanted = JobId.parse(target.id)
        return [job for job in by_number[target.number] if wanted.covers(JobId.parse(job.id))]

    return {target.id: of(target) for target in targets}


def judge(
    target: Job,
    action: JobAction,
    after: Sequence[Job],
    error_line: str | None,
    before: Sequence[Job] = (),
) -> Outcome:
    is_held, past = DIALECTS[target.scheduler].is_held, _PAST_TENSE[verb_of(action)]
    live = [job for job in after if not _is_ending(job)]
    waiting = [job for job in live if job.state == "PENDING"]
    if isinstance(action, Signal) and not error_line:
        since = "it still runs" if live else "it has ended since"
        return Outcome(bool(live), f"{target.id} got {action.name}, and {since}")
    if isinstance(action, Update) and any(_is_updated(job, action) for job in live):
        done = all(_is_updated(job, action) for job in waiting)
    elif _must_still_wait(target, action) and live and not waiting:
        return Outcome(False, _left_running(target, live, past))
    elif action == "cancel":
        done = not live
    elif action == "requeue":  # a short job may have run and ended again
        runs = {(job.submit, job.start, job.state) for job in before}
        done = bool(after) and runs.isdisjoint((job.submit, job.start, job.state) for job in after)
    elif not live:
        return Outcome(False, f"{target.id} has ended")
    elif action == "hold":
        if not waiting and not error_line:
            return Outcome(False, f"{target.id} is running: a hold does not stop it")
        done = bool(waiting) and all(map(is_held, waiting))
    else:
        # In Grid Engine a dependency shows as a hold too, and is not the user's to release.
        done = not any(is_held(job) and not (job.flags and job.dependency) for job in live)
        done = done and action == "release" and not error_line
    if done:
        return Outcome(True, f"{target.id} {past}")
    cause = error_line or "the scheduler left it as it was"
    return Outcome(False, f"{target.id} was not {past}: {cause}")


def _is_updated(job: Job, update: Update) -> bool:
    """The scheduler may say that it failed and have done it, or the other way round."""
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


def _left_running(target: Job, started: Sequence[Job], past: str) -> str:
    if len(started) == target.tasks:
        return f"{target.id} has started meanwhile, and was not {past}"
    ids = ", ".join(job.id for job in started)
    return f"{target.id}: waiting tasks {past}; started meanwhile, and not {past}: {ids}"


def _is_ending(job: Job) -> bool:
    return job.state in ENDED_STATES or job.state == "COMPLETING" or "deleting" in job.flags
