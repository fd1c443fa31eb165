"""Polls one source, backs off on errors, and keeps its last good result."""

import os
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from gpuview.model.failures import describe_failure
from gpuview.model.snapshot import Absent, Snapshot, SourceError, Status
from gpuview.model.source import Closable, Policy, Reader, Releasable
from gpuview.model.units import format_duration

SLOW_INTERVAL_S = 300  # while the user is away, or the source is absent
RELEASED_INTERVAL_S = 15  # for a device while the user is away
LONGEST_BACKOFF_S = 300
LONGEST_LOCAL_BACKOFF_S = 10
SHORTEST_GAP_S = 2  # even if the refresh key is held down
COST_FACTOR = 20  # a source may take a twentieth of the time

# Lengthens intervals by up to 10%, to spread different users' polls apart. It is drawn only once,
# so that one user's sources stay in step.
JITTER = 1 + os.urandom(1)[0] / 2550


class Feed:
    """The schedule and the snapshot of one source and query.

    `poll` and `close` block, and belong in a worker thread. All else belongs to the owner's thread.
    """

    def __init__(
        self,
        open_reader: Callable[[], Reader[Any, object]],
        policy: Policy,
        clock: Callable[[], float] = time.time,
        timer: Callable[[], float] = time.monotonic,
        merge: Callable[[Any, Any], Hashable] | None = None,
    ) -> None:
        self.policy = policy
        self.snapshot: Snapshot[object] = Snapshot()
        self.in_flight = False
        self.is_releasable = False
        self.releases = False  # whether the latest poll lets go of the reader's device afterwards
        self._open_reader = open_reader
        self._reader: Reader[Any, object] | None = None
        self._clock = clock
        self._timer = timer
        self._merge = merge
        self._query: Hashable = None
        self._started: float | None = None
        self._finished = 0.0
        self._failures = 0
        self._refresh_wanted = False

    def seconds_until_due(self, query: Hashable, user_is_away: bool = False) -> float | None:
        """Returns the seconds until the next poll, or None if none is planned."""
        if self.in_flight:
            return None
        if self._started is None or (self._asks_more(query) and self.snapshot.status != "absent"):
            return 0
        interval = self._interval(user_is_away)
        if interval is None:
            return None
        since = self._started if self.policy.local else self._finished
        return max(0, since + interval - self._timer())

    def _asks_more(self, query: Hashable) -> bool:
        """Returns whether the query asks for more than the last poll did.

        A narrower query is served by the last answer until the next poll is due.
        """
        both = self._merge(self._query, query) if self._merge else query
        return both != self._query

    def _interval(self, user_is_away: bool) -> float | None:
        policy = self.policy
        status = self.snapshot.status
        if self._refresh_wanted:
            return 0 if policy.local else SHORTEST_GAP_S
        if self.snapshot.progress is not None and not self._failures:
            return policy.progress_gap_s
        usual = policy.interval_s or (policy.retry_s if status == "failed" else None)
        if usual is None:
            return None
        if status == "ok":
            stretched = COST_FACTOR * self.snapshot.cost_s
        else:
            stretched = usual * 2 ** min(max(self._failures - 1, 0), 10)
        longest = LONGEST_LOCAL_BACKOFF_S if policy.local else LONGEST_BACKOFF_S
        interval = max(usual, min(stretched, longest))
        if status == "absent" or (user_is_away and not (policy.local or policy.goes_on_while_away)):
            interval = max(interval, SLOW_INTERVAL_S)
        elif user_is_away and self.is_releasable:
            interval = max(interval, RELEASED_INTERVAL_S)
        return interval if policy.local else interval * JITTER

    @property
    def seconds_in_flight(self) -> float | None:
        return self._timer() - (self._started or 0) if self.in_flight else None

    @property
    def has_timed_out(self) -> bool:
        first_s = self.policy.first_timeout_s if self.snapshot.status == "loading" else 0
        return (self.seconds_in_flight or 0) >= max(self.policy.timeout_s, first_s)

    @property
    def is_closable(self) -> bool:
        return isinstance(self._reader, Closable)

    def poll_now(self) -> None:
        self._refresh_wanted = not self.in_flight

    def inherit_absence(self, other: "Feed") -> None:
        """Copies another feed's 'absent' state, since a source is absent for all queries alike."""
        self.snapshot = other.snapshot
        self._started = other._started
        self._finished = other._finished

    def begin(self, query: Hashable, releases: bool = False) -> None:
        self.in_flight = True
        self._refresh_wanted = False
        self.releases = releases
        self._query = query
        self._started = self._timer()

    def poll(self) -> Snapshot[object]:
        started = self._timer()
        cpu_before = time.thread_time()
        answer = self._read()
        if self.releases and isinstance(self._reader, Releasable):
            self._reader.release()
        took_s = self._timer() - started
        if not self.policy.local:
            cost_s = took_s
        elif self.snapshot.data is None:
            cost_s = 0  # the first read also loads and starts the driver's library
        else:
            cost_s = time.thread_time() - cpu_before  # waiting for the driver costs nobody anything
        return replace(answer, took_s=took_s, cost_s=cost_s, query=self._query)

    def _read(self) -> Snapshot[object]:
        try:
            if self._reader is None:
                self._reader = self._open_reader()
                self.is_releasable = isinstance(self._reader, Releasable)
            return Snapshot("ok", self._reader(self._query), self._clock())
        except SourceError as error:
            status: Status = "absent" if isinstance(error, Absent) else "failed"
            return Snapshot(status, error=str(error), fix=error.fix)
        except Exception as error:  # a bug in one source must leave the others running
            return Snapshot("failed", error=describe_failure(error))

    def finish(self, answer: Snapshot[object]) -> None:
        self.in_flight = False
        self._finished = self._timer()
        self._failures = 0 if answer.status == "ok" else self._failures + 1
        self._store(answer)

    def check_timeout(self) -> None:
        """Marks a poll that has taken too long as failed. The poll cannot be interrupted."""
        if self.has_timed_out:
            error = f"no answer for {format_duration(self.seconds_in_flight or 0)}"
            if error != self.snapshot.error:
                self._store(Snapshot("failed", error=error, query=self._query))

    def close(self) -> None:
        if isinstance(self._reader, Closable):
            self._reader.close()

    def _store(self, answer: Snapshot[object]) -> None:
        if answer.status == self.snapshot.status == "absent":
            return  # a new snapshot would only cause a redraw
        if answer.status != "ok" and self.snapshot.data is not None and self.policy.keeps_last_good:
            answer = replace(self.snapshot, status="stale", error=answer.error, fix=answer.fix)
        self.snapshot = answer
