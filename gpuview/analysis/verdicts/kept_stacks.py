"""Picks from a run's recordings the stacks that tell how it stands now, or stood at its end."""

from collections.abc import Sequence

from gpuview.analysis.gpus.recorded import MAX_AGE_S
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job
from gpuview.model.log_scan import LogScan
from gpuview.model.recording import Recording
from gpuview.model.stacks import KeptLooks, NodeLook
from gpuview.model.units import MINUTE

OLDEST_LOOK_S = 7 * MINUTE  # a recorder looks every five minutes at the least
# Dying ranks look like a job that has resumed. The scheduler kills them within so long, and after
# a collective's timeout they may take longer still.
KILL_TAKES_S = MINUTE
TIMEOUT_TAKES_S = 3 * MINUTE


def kept_stacks(
    job: Job, recordings: Sequence[Recording], logs: Sequence[LogScan], now: float
) -> tuple[NodeLook, ...] | None:
    """Returns a look for each node, with an error where there is none; or None if none has one."""
    has_timed_out = any(log.failure and log.failure.cause.part == "echo" for log in logs)
    found: dict[str, NodeLook] = {}
    for recording in recordings:
        if recording.stacks.looks:
            if job.has_ended:
                look = _last_standstill(job, recording.stacks, has_timed_out)
            else:
                look = _current(recording, now)
            found |= {node_key(look.node): look} if look else {}
    if not found:
        return None
    return tuple(
        found.get(node_key(node)) or NodeLook(node, error="its recorder has taken no stacks")
        for node in job.nodes
    )


def _current(recording: Recording, now: float) -> NodeLook | None:
    last = recording.stacks.looks[-1]
    is_fresh = now - recording.last.time < MAX_AGE_S and now - last.taken_at < OLDEST_LOOK_S
    return last if is_fresh and recording.stacks.resumed_at is None else None


def _last_standstill(run: Job, kept: KeptLooks, has_timed_out: bool) -> NodeLook | None:
    """Returns the last look before the run began to die, unless the run went on after it.

    `has_timed_out` says that its log tells of a collective that failed.
    """
    if run.state == "FAILED" and not has_timed_out and run.scheduler == "slurm":
        return None  # it ended by an error of its own, so it cannot have been stuck then
    dying_from = (run.end or 0) - (TIMEOUT_TAKES_S if has_timed_out else KILL_TAKES_S)
    if kept.resumed_at is not None and kept.resumed_at < dying_from:
        return None
    before = [look for look in kept.looks if look.taken_at < dying_from][-1:]
    during = [look for look in kept.looks if look.taken_at >= dying_from]
    recent = [look for look in (*before, *during) if look.taken_at > dying_from - OLDEST_LOOK_S]
    if not has_timed_out and during:  # a signal ends all at once, so the last whole look counts
        return max(reversed(during), key=lambda look: len(look.processes))
    return max(recent, key=lambda x: sum(each.still_s for each in x.processes), default=None)
