"""What happened to my jobs between two polls."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuview.model import roles
from gpuview.model.finding import Finding, Severity
from gpuview.model.job import FAILED_STATES, Job, JobKey, Queue
from gpuview.model.queue_query import QueueQuery
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source
from gpuview.model.units import format_duration


def news_between(before: Snapshots, after: Snapshots, me: str) -> list[Finding]:
    """Only good answers are compared: a job that is missing from a failed poll has not ended."""
    earlier = _my_latest_queues(before, me)
    return [
        event
        for source, queue in _my_latest_queues(after, me).items()
        if earlier.get(source, queue) is not queue
        for event in news(earlier[source], queue, me)
    ]


def _my_latest_queues(snapshots: Snapshots, me: str) -> dict[Source[Any, Any], Queue]:
    """For each cluster whose 'my jobs' is polled, the newest good answer that has my jobs."""
    latest = {}
    for source, mine in snapshots.of(roles.MY_QUEUE).items():
        shown = snapshots.first(roles.QUEUE, about=source)
        has_mine = shown.data and shown.data.query.covers(QueueQuery.of_user(me))
        candidates = (shown, mine) if has_mine else (mine,)
        if queue := max(candidates, key=lambda snapshot: snapshot.taken_at or 0).data:
            latest[source] = queue
    return latest


def news(before: Queue, after: Queue, me: str) -> Iterator[Finding]:
    def mine(*listings: Sequence[Job]) -> dict[JobKey, Job]:
        return {job.key: job for jobs in listings for job in jobs if job.user == me}

    earlier, current = (
        mine(before.by_user.get(me, ())),
        mine(after.ended, after.by_user.get(me, ())),
    )
    just_ended = mine(after.ended).keys() - mine(before.ended).keys()
    for key, job in current.items():
        old = earlier.get(key)
        if key in just_ended:
            how = job.state.lower().replace("_", " ")
            took = f" after {format_duration(job.elapsed_s)}" if job.elapsed_s else ""
            yield _event(job, "ended", how + took)
        elif job.state == "RUNNING" and (not old or old.state in ("PENDING", "CONFIGURING")):
            yield _event(job, "started", "started")
    if not after.warning:  # a record that could not be read has not ended
        for key, job in earlier.items():
            if key not in current and job.nodes:
                yield _event(job, "ended", "ended")


def _event(job: Job, kind: str, what: str) -> Finding:
    severity: Severity = "bad" if job.state in FAILED_STATES else "info"
    return Finding(kind, severity, what, f"{job.id} {job.name}: {what}")
