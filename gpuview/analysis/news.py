"""What has happened to my jobs."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gpuview.analysis.jobs import JobTables
from gpuview.model import roles
from gpuview.model.finding import Finding, Severity
from gpuview.model.job import FAILED_STATES, LEFT_THE_QUEUE, Job, JobKey, Queue
from gpuview.model.queue_query import QueueQuery
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source
from gpuview.model.units import MINUTE, format_duration
from gpuview.schedulers.dialects import why_waiting

Queues = Mapping[Source[Any, Any], Queue]
Kind = Literal["started", "ended", "trouble", "near-limit"]

NEAR_LIMIT_SHARE, NEAR_LIMIT_S = 0.1, 15 * MINUTE  # whichever is less


class Event(NamedTuple):
    kind: Kind
    job: Job
    finding: Finding  # its brief is written to follow the job's name

    @property
    def key(self) -> Hashable:
        """Identifies the event, so that it is announced only once for each run."""
        end = self.job.end if self.kind == "ended" else None
        return self.kind, self.job.run_key, end, self.finding.kind

    @property
    def identity(self) -> str:
        """Names the event alike in every app, also in one that has not seen how the job ended."""
        job = self.job
        return f"{self.kind} {self.finding.kind} {tuple(job.key)} {job.submit} {job.start}"

    @property
    def text(self) -> str:
        return f"{self.job.id} {self.job.name}: {self.finding.brief}"


class News(NamedTuple):
    """All that has happened since gpuview started, the oldest first."""

    events: tuple[Event, ...] = ()
    ended: tuple[Job, ...] = ()
    told: frozenset[Hashable] = frozenset()
    queues: Mapping[Source[Any, Any], Queue] = {}  # the last queues, to compare the next with

    def updated(self, queues: Queues, troubles: Sequence[Event], me: str) -> "News":
        """Returns the news with the events that these queues and troubles add.

        Only successful polls count: a job that is missing from a failed poll has not ended.
        """
        changes = (
            event
            for source, queue in queues.items()
            if self.queues.get(source, queue) is not queue
            for event in news(self.queues[source], queue, me)
        )
        found = *changes, *_near_limits(queues.values(), me), *troubles
        new = {event.key: event for event in found if event.key not in self.told}
        if not new:
            return self._replace(queues=queues)
        ended = (event.job for event in new.values() if event.kind == "ended")
        return News(
            (*self.events, *new.values()), (*self.ended, *ended), self.told.union(new), queues
        )


def _near_limits(queues: Iterable[Queue], me: str) -> Iterator[Event]:
    for job in (job for queue in queues for job in queue.by_user.get(me, ())):
        near_s = min(NEAR_LIMIT_S, NEAR_LIMIT_SHARE * (job.limit_s or 0))
        if (left_s := job.time_left_s) is not None and left_s <= near_s:
            what = f"{format_duration(left_s)} left of its time limit"
            yield _event(job, "near-limit", what, "warn")


def troubles_of(jobs: JobTables, me: str) -> Iterator[Event]:
    for row in (row for row in jobs.troubled() if row.job.user == me):
        yield from (
            Event("trouble", row.job, each) for each in row.findings if each.severity == "bad"
        )


def my_latest_queues(snapshots: Snapshots, me: str) -> Queues:
    """Returns the newest good queue with my jobs, for each cluster where my jobs are polled."""
    latest = {}
    for source, mine in snapshots.of(roles.MY_QUEUE).items():
        shown = snapshots.first(roles.QUEUE, about=source)
        has_mine = shown.data and shown.data.query.covers(QueueQuery.of_user(me))
        candidates = (shown, mine) if has_mine else (mine,)
        if queue := max(candidates, key=lambda snapshot: snapshot.taken_at or 0).data:
            latest[source] = queue
    return latest


def news(before: Queue, after: Queue, me: str) -> Iterator[Event]:
    def mine(*listings: Sequence[Job]) -> dict[JobKey, Job]:
        return {job.key: job for jobs in listings for job in jobs if job.user == me}

    earlier, current = (
        mine(before.by_user.get(me, ())),
        mine(after.ended, after.by_user.get(me, ())),
    )
    # A job that is requeued may end again before the next poll.
    known_ends = {(job.key, job.end) for job in mine(before.ended).values()}
    just_ended = {key for key, job in mine(after.ended).items() if (key, job.end) not in known_ends}
    for key, job in current.items():
        old = earlier.get(key)
        if key in just_ended:
            how = job.state.lower().replace("_", " ")
            took = f" after {format_duration(job.elapsed_s)}" if job.elapsed_s else ""
            yield _event(job, "ended", how + took, "bad" if job.state in FAILED_STATES else "info")
        elif job.state == "RUNNING" and (not old or old.state in ("PENDING", "CONFIGURING")):
            yield _event(job, "started", "started")
        elif (
            job.state == "PENDING"
            and (reason := why_waiting(job)).severity != "info"
            and (not old or old.reason != job.reason)
        ):
            yield Event("trouble", job._replace(start=job.submit), reason)
    if not after.warning:  # a record that could not be read has not ended
        for key, job in earlier.items():
            if key not in current and job.nodes:
                yield _event(job._replace(state=LEFT_THE_QUEUE, end=None), "ended", "ended")


def _event(job: Job, kind: Kind, what: str, severity: Severity = "info") -> Event:
    return Event(kind, job, Finding(kind, severity, what, f"{job.id} {job.name}: {what}"))
