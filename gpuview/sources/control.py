"""Cancels, holds and releases jobs, then reads them back: scancel exits 0 for doing nothing."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuview.model.backend import Outcome
from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import ENDED_STATES, Job, JobId, Verb
from gpuview.model.snapshot import SourceError
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.command import Result, Runner
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.sge.jobs import parse_jobs
from gpuview.sources.sge.site import Consumables
from gpuview.sources.slurm.queue_parts import read_again
from gpuview.sources.slurm.site import Site

_PAST_TENSE = {"cancel": "cancelled", "hold": "held", "release": "released"}


class _Controller(NamedTuple):
    commands: Runner
    read_jobs: Callable[[Sequence[Job]], Sequence[Job]]  # reads at least these again


def _read_sge(jobs: Sequence[Job]) -> Sequence[Job]:
    users = ",".join(sorted({job.user for job in jobs}))
    listed = SGE_COMMANDS.output("qstat", "-xml", "-f", "-r", "-s", "a", "-u", users)
    return parse_jobs(listed, Consumables(None, None), {}, {}, time.time()).rows


def _slurm(cluster: str | None) -> _Controller:
    site = Site(cluster)
    return _Controller(site.commands, lambda jobs: read_again(site, jobs).rows)


_CONTROLLERS: Mapping[str, Callable[[str | None], _Controller]] = {
    SLURM.name: _slurm,
    GRID_ENGINE.name: lambda _: _Controller(SGE_COMMANDS, _read_sge),
}


def control(jobs: Sequence[Job], verb: Verb, named_clusters: Collection[str] = ()) -> list[Outcome]:
    """Each command goes to exactly one cluster, and names only the jobs that were chosen there."""
    batches = defaultdict(list)
    for job in sorted(jobs, key=lambda job: _must_still_wait(job, verb)):
        cluster = job.cluster if job.cluster in named_clusters else None
        batches[job.scheduler, cluster, _must_still_wait(job, verb)].append(job)
    return [
        Outcome(done, f"{cluster}: {message}" if cluster else message)
        for (scheduler, cluster, _), chosen in batches.items()
        for done, message in _control(_CONTROLLERS[scheduler](cluster), chosen, verb)
    ]


def _must_still_wait(job: Job, verb: Verb) -> bool:
    """Whoever cancels a job that was shown as waiting has not agreed to lose its work."""
    return verb == "cancel" and job.state == "PENDING"


def _control(controller: _Controller, jobs: Sequence[Job], verb: Verb) -> list[Outcome]:
    dialect, (commands, read) = DIALECTS[jobs[0].scheduler], controller
    only_waiting = _must_still_wait(jobs[0], verb)
    try:
        before = _records(jobs, read(jobs))
        ids = [
            job_id
            for job in jobs
            if before[job.id]
            and (job_id := _waiting_part(job, before[job.id]) if only_waiting else job.id)
        ]
        # Told to select by state, Slurm 22.05 cancels every task of a record that an id touches.
        by_state = only_waiting and not any(_splits_a_record(job, before[job.id]) for job in jobs)
        result = commands.run(*dialect.command(verb, ids, by_state)) if ids else None
    except SourceError as error:
        return [Outcome(False, f"could not {verb}: {error}")]
    try:
        after = _records(jobs, read(jobs)) if result else before
    except SourceError as error:
        return [Outcome(False, f"asked to {verb}, but could not check the result: {error}")]
    error_line = _error_line(result) if result else None
    return [
        judge(job, verb, after[job.id], error_line)
        if before[job.id]
        else Outcome(False, f"{job.id} had already ended")
        for job in jobs
    ]


def _waiting_part(target: Job, records: Sequence[Job]) -> str | None:
    """The id of what still waits of it."""
    waiting = [job for job in records if job.state == "PENDING"]
    if len(waiting) == len(records) or not waiting:
        return target.id if waiting else None
    left = sorted(_tasks(target) & set().union(*map(_tasks, waiting)))
    return (
        DIALECTS[target.scheduler].tasks_id(target.number, compress_numbers(left)) if left else None
    )


def _splits_a_record(target: Job, records: Sequence[Job]) -> bool:
    chosen = _tasks(target)
    return bool(chosen) and any(_tasks(record) - chosen for record in records)


def _tasks(job: Job) -> set[int]:
    return {task for span in JobId.parse(job.id).tasks for task in span}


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


def judge(target: Job, verb: Verb, after: Sequence[Job], error_line: str | None) -> Outcome:
    is_held = DIALECTS[target.scheduler].is_held
    live = [job for job in after if not _is_ending(job)]
    if _must_still_wait(target, verb) and live and all(job.state != "PENDING" for job in live):
        return Outcome(False, _left_running(target, live))
    if verb == "cancel":
        done = not live
    elif not live:
        return Outcome(False, f"{target.id} has ended")
    elif verb == "hold":
        waiting = [job for job in live if job.state == "PENDING"]
        if not waiting and not error_line:
            return Outcome(False, f"{target.id} is running: a hold does not stop it")
        done = bool(waiting) and all(map(is_held, waiting))
    else:
        # In Grid Engine a dependency shows as a hold too, and is not the user's to release.
        done = not any(is_held(job) and not (job.flags and job.dependency) for job in live)
        done = done and not error_line
    if done:
        return Outcome(True, f"{target.id} {_PAST_TENSE[verb]}")
    cause = error_line or "the scheduler left it as it was"
    return Outcome(False, f"{target.id} was not {_PAST_TENSE[verb]}: {cause}")


def _left_running(target: Job, started: Sequence[Job]) -> str:
    if len(started) == target.tasks:
        return f"{target.id} has started meanwhile, and was not cancelled"
    ids = ", ".join(job.id for job in started)
    return f"{target.id}: waiting tasks cancelled; started meanwhile, and not cancelled: {ids}"


def _is_ending(job: Job) -> bool:
    return job.state in ENDED_STATES or job.state == "COMPLETING" or "deleting" in job.flags
