"""Cancels, holds and releases jobs, then reads them back: scancel exits 0 for doing nothing."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuview.model.backend import Outcome, Verb
from gpuview.model.job import ENDED_STATES, Job, JobId, Scheduler, is_held
from gpuview.model.snapshot import SourceError
from gpuview.sources.command import Result
from gpuview.sources.schedulers import GRID_ENGINE, SLURM
from gpuview.sources.sge.jobs import parse_jobs
from gpuview.sources.sge.site import Consumables
from gpuview.sources.slurm.queue import read_queue

_PAST_TENSE = {"cancel": "cancelled", "hold": "held", "release": "released"}


class _Controller(NamedTuple):
    send: Callable[[Verb, list[str]], Result[str]]
    read: Callable[[], Sequence[Job]]


def _send_slurm(verb: Verb, ids: list[str]) -> Result[str]:
    ids = [f"{job_id.partition('%')[0]}]" if "%" in job_id else job_id for job_id in ids]
    if verb == "cancel":
        return SLURM.run("scancel", *ids)
    # 'uhold' can be released by the owner, even when an admin asks for it.
    return SLURM.run("scontrol", "uhold" if verb == "hold" else verb, *ids)


def _send_sge(verb: Verb, ids: list[str]) -> Result[str]:
    program = {"cancel": "qdel", "hold": "qhold", "release": "qrls"}[verb]
    split = (job_id.partition(".") for job_id in ids)
    words = [number + dot + span for number, dot, spans in split for span in spans.split(",")]
    return GRID_ENGINE.run(program, *words)


def _read_sge() -> Sequence[Job]:
    listed = GRID_ENGINE.output("qstat", "-xml", "-f", "-r", "-s", "a", "-u", "*")
    return parse_jobs(listed, Consumables(None, None), {}, {}, time.time()).rows


_CONTROLLERS: dict[Scheduler, _Controller] = {
    "slurm": _Controller(_send_slurm, lambda: read_queue().rows),
    "sge": _Controller(_send_sge, _read_sge),
}


def control(jobs: Sequence[Job], verb: Verb) -> list[Outcome]:
    """The jobs are all of one scheduler."""
    send, read = _CONTROLLERS[jobs[0].scheduler]
    try:
        before = read()
        live = [job for job in jobs if _records(job, before)]
        result = send(verb, [job.id for job in live]) if live else None
    except SourceError as error:
        return [Outcome(False, f"could not {verb}: {error}")]
    try:
        after = read()
    except SourceError as error:
        return [Outcome(False, f"asked to {verb}, but could not check the result: {error}")]
    complaint = _complaint(result) if result else None
    return [
        judge(job, verb, _records(job, after), complaint)
        if job in live
        else Outcome(False, f"{job.id} had already ended")
        for job in jobs
    ]


def _complaint(result: Result[str]) -> str | None:
    if result.stderr.strip():
        return result.complaint
    # qdel and qhold complain on stdout.
    return replace(result, stderr=result.stdout).complaint if result.exit_code else None


def _records(target: Job, queue: Sequence[Job]) -> list[Job]:
    wanted = JobId.parse(target.id)
    prefix = str(wanted.number)
    return [
        job for job in queue if job.id.startswith(prefix) and wanted.covers(JobId.parse(job.id))
    ]


def judge(target: Job, verb: Verb, after: Sequence[Job], complaint: str | None) -> Outcome:
    live = [job for job in after if not _is_leaving(job)]
    if verb == "cancel":
        done = not live
    elif not live:
        return Outcome(False, f"{target.id} has ended")
    elif verb == "hold":
        waiting = [job for job in live if job.state == "PENDING"]
        if not waiting and not complaint:
            return Outcome(False, f"{target.id} is running: a hold does not stop it")
        done = bool(waiting) and all(map(is_held, waiting))
    else:
        # In Grid Engine a dependency shows as a hold too, and is not the user's to release.
        done = not any(is_held(job) and not (job.flags and job.dependency) for job in live)
        done = done and not complaint
    if done:
        return Outcome(True, f"{target.id} {_PAST_TENSE[verb]}")
    cause = complaint or "the scheduler left it as it was"
    return Outcome(False, f"{target.id} was not {_PAST_TENSE[verb]}: {cause}")


def _is_leaving(job: Job) -> bool:
    return job.state in ENDED_STATES or job.state == "COMPLETING" or "deleting" in job.flags
