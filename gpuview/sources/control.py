"""Cancels, holds and releases jobs, then reads them back: scancel exits 0 for doing nothing."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuview.model.backend import Outcome
from gpuview.model.job import ENDED_STATES, Job, JobId, Verb
from gpuview.model.snapshot import SourceError
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.command import Result, Runner
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.sge.jobs import parse_jobs
from gpuview.sources.sge.site import Consumables
from gpuview.sources.slurm.queue import read_queue
from gpuview.sources.slurm.site import Site

_PAST_TENSE = {"cancel": "cancelled", "hold": "held", "release": "released"}


class _Controller(NamedTuple):
    commands: Runner
    read_jobs: Callable[[], Sequence[Job]]


def _read_sge() -> Sequence[Job]:
    listed = SGE_COMMANDS.output("qstat", "-xml", "-f", "-r", "-s", "a", "-u", "*")
    return parse_jobs(listed, Consumables(None, None), {}, {}, time.time()).rows


def _slurm(cluster: str | None) -> _Controller:
    site = Site(cluster)
    return _Controller(site.commands, lambda: read_queue(site).rows)


_CONTROLLERS: Mapping[str, Callable[[str | None], _Controller]] = {
    SLURM.name: _slurm,
    GRID_ENGINE.name: lambda _: _Controller(SGE_COMMANDS, _read_sge),
}


def control(jobs: Sequence[Job], verb: Verb, named_clusters: Collection[str] = ()) -> list[Outcome]:
    """Each command goes to exactly one cluster, and names only the jobs that were chosen there."""
    by_cluster = defaultdict(list)
    for job in jobs:
        by_cluster[job.scheduler, job.cluster if job.cluster in named_clusters else None].append(
            job
        )
    return [
        Outcome(done, f"{cluster}: {message}" if cluster else message)
        for (scheduler, cluster), chosen in by_cluster.items()
        for done, message in _control(_CONTROLLERS[scheduler](cluster), chosen, verb)
    ]


def _control(controller: _Controller, jobs: Sequence[Job], verb: Verb) -> list[Outcome]:
    dialect, (commands, read) = DIALECTS[jobs[0].scheduler], controller
    try:
        before = read()
        live = [job for job in jobs if _records(job, before)]
        result = commands.run(*dialect.command(verb, [job.id for job in live])) if live else None
    except SourceError as error:
        return [Outcome(False, f"could not {verb}: {error}")]
    try:
        after = read()
    except SourceError as error:
        return [Outcome(False, f"asked to {verb}, but could not check the result: {error}")]
    error_line = _error_line(result) if result else None
    return [
        judge(job, verb, _records(job, after), error_line)
        if job in live
        else Outcome(False, f"{job.id} had already ended")
        for job in jobs
    ]


def _error_line(result: Result[str]) -> str | None:
    if result.stderr.strip():
        return result.error_line
    # qdel and qhold print their errors on stdout.
    return replace(result, stderr=result.stdout).error_line if result.exit_code else None


def _records(target: Job, queue: Sequence[Job]) -> list[Job]:
    wanted = JobId.parse(target.id)
    prefix = str(wanted.number)
    return [
        job for job in queue if job.id.startswith(prefix) and wanted.covers(JobId.parse(job.id))
    ]


def judge(target: Job, verb: Verb, after: Sequence[Job], error_line: str | None) -> Outcome:
    is_held = DIALECTS[target.scheduler].is_held
    live = [job for job in after if not _is_ending(job)]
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


def _is_ending(job: Job) -> bool:
    return job.state in ENDED_STATES or job.state == "COMPLETING" or "deleting" in job.flags
