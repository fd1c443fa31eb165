"""Corrects accounting's records by what only the controller knows.

It knows whether a run still goes on, why a job waits, what a job is that has only just started,
and for some minutes a true exit code.
"""

from collections.abc import Collection, Mapping, Sequence

from gpuview.model.job import RUNAWAY, UNKNOWN_NAME, Job
from gpuview.model.snapshot import SourceError
from gpuview.model.units import DAY, HOUR, MINUTE
from gpuview.sources.slurm import values
from gpuview.sources.slurm.queue_parts import read_again
from gpuview.sources.slurm.site import Site

FIRST_WITH_WHOLE_EXIT_CODES = (25, 11)
TAKEN_OFF = 128  # an older sacct subtracts this from any exit code that is at least as high
# 129 to 131 stand for the signals of a terminal, which a batch job does not have.
SURE_EXIT_CODES = (1, 2, 3)
DEFAULT_MIN_JOB_AGE_S = 5 * MINUTE  # how long the controller keeps a job that has ended


def corrected(runs: Sequence[Job], site: Site, now: float) -> Sequence[Job]:
    """Returns the runs in the same order, corrected by the controller's records.

    The controller is asked only if a run is in doubt.
    """
    settings, me = site.controller.settings, site.me
    if values.version(settings) < FIRST_WITH_WHOLE_EXIT_CODES:
        runs = [_with_other_exit_code(run) if run.state == "FAILED" else run for run in runs]
    kept_s = values.integer(settings.get("MinJobAge", "").partition(" ")[0])
    kept_since = now - (kept_s or DEFAULT_MIN_JOB_AGE_S)
    doubtful = {
        at: run
        for at, run in enumerate(runs)
        if (run.other_exit_code and (run.end or 0) > kept_since)
        or (run.name == UNKNOWN_NAME and (run.end or now) > kept_since)
        or (run.state == "PENDING" and run.user == me)
        or _may_have_run_away(run, now)
    }
    if not doubtful:
        return runs
    known, result = _known_to_controller(site, doubtful.values()), list(runs)
    are_others_hidden = site.hidden("jobs")
    for at, run in doubtful.items():
        is_seen = known is not None and (run.user == me or not are_others_hidden)
        record = known.get(run.raw_id) if known else None
        if record:
            result[at] = _completed_by(record, _described_by(record, run))
        elif _may_have_run_away(run, now) and (is_seen or _is_far_past_its_limit(run)):
            result[at] = run._replace(state=RUNAWAY, elapsed_s=None)
    return result


def _with_other_exit_code(run: Job) -> Job:
    code = run.exit_code
    if run.signal or code is None or code in SURE_EXIT_CODES or code >= TAKEN_OFF:
        return run
    return run._replace(other_exit_code=code + TAKEN_OFF)


def _described_by(record: Job, run: Job) -> Job:
    """Returns the run with the controller's description, if accounting has only a placeholder.

    A placeholder is made from a step. It has the step's start and resources, and does not say
    that the job is a task of an array. Only its ending is the job's own.
    """
    if run.name != UNKNOWN_NAME or record.submit != run.submit:
        return run
    return record._replace(
        state=run.state if run.end else "RUNNING",
        end=run.end,
        exit_code=run.exit_code,
        other_exit_code=run.other_exit_code,
        signal=run.signal,
        ended_by=run.ended_by,
        oom_steps=run.oom_steps,
    )


def _completed_by(record: Job, run: Job) -> Job:
    if record.state == run.state == "PENDING":
        return run._replace(
            reason=record.reason, priority=record.priority, dependency=record.dependency
        )
    if record.state == run.state and record.exit_code in (run.exit_code, run.other_exit_code):
        return run._replace(exit_code=record.exit_code, other_exit_code=None)
    return run


def _may_have_run_away(run: Job, now: float) -> bool:
    """Returns whether the run has been running so long that accounting may have missed its end.

    Accounting then shows it as running for ever.
    """
    is_running = run.end is None and run.state in ("RUNNING", "SUSPENDED")
    return is_running and now - (run.start or now) > min(DAY, (run.limit_s or DAY) + HOUR)


def _is_far_past_its_limit(run: Job) -> bool:
    return (run.elapsed_s or 0) > (run.limit_s or float("inf")) + DAY


def _known_to_controller(site: Site, runs: Collection[Job]) -> Mapping[str, Job] | None:
    try:
        queue = read_again(site, runs)
    except SourceError:
        return None
    return None if queue.warning else {job.raw_id: job for job in (*queue.rows, *queue.ended)}
