"""When to poll one source, and what to believe while it is unwell."""

import os
import time
from collections.abc import Callable, Hashable
from dataclasses import replace

from gpuview.model.backend import Reader
from gpuview.model.polling import Policy
from gpuview.model.snapshot import Absent, Snapshot, SourceError, Status, describe_bug
from gpuview.model.units import format_duration

RESTING_INTERVAL_S = 300  # with nobody at the keyboard, or nothing found to poll
LONGEST_BACKOFF_S, LONGEST_LOCAL_BACKOFF_S = 300, 10
SHORTEST_GAP_S = 2  # however hard the refresh key is held
PROGRESS_GAP_S = 0.2
COST_FACTOR = 20  # a source may take a twentieth of the time

# Up to a tenth, drawn once: it sets users apart, and keeps one user's jobs and nodes in step.
JITTER = 1 + os.urandom(1)[0] / 2550


class Feed:
    """One source's schedule and last good answer.

    `poll` blocks and belongs in a worker thread. All else belongs to the thread that owns the feed.
    """

    def __init__(
        self,
        read: Reader,
        policy: Policy,
        clock: Callable[[], float] = time.time,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self.policy = policy
        self._read = read
        self.snapshot: Snapshot[object] = Snapshot()
        self.in_flight = False
        self._clock = clock
        self._timer = timer
        self._request: Hashable = None
        self._started: float | None = None
        self._finished = 0.0
        self._failures = 0
        self._hurried = False

    def seconds_until_due(self, request: Hashable, resting: bool = False) -> float | None:
        """None when no poll is to be planned."""
        if self.in_flight:
            return None
        if self._started is None or (request != self._request and self.snapshot.status != "absent"):
            return 0
        interval = self._interval(resting)
        if interval is None:
            return None
        since = self._started if self.policy.local else self._finished
        return max(0, since + interval - self._timer())

    def _interval(self, resting: bool) -> float | None:
        policy = self.policy
        if self._hurried:
            return 0 if policy.local else SHORTEST_GAP_S
        if self.snapshot.progress is not None and not self._failures:
            return PROGRESS_GAP_S
        if policy.interval_s is None:
            return None
        longest = LONGEST_LOCAL_BACKOFF_S if policy.local else LONGEST_BACKOFF_S
        backoff = policy.interval_s * 2 ** min(max(self._failures - 1, 0), 10)
        stretch = COST_FACTOR * self.snapshot.cost_s * (self.snapshot.status == "ok")
        interval = max(policy.interval_s, min(max(backoff, stretch), longest))
        if self.snapshot.status == "absent" or (resting and not policy.local):
            interval = max(interval, RESTING_INTERVAL_S)
        return interval if policy.local else interval * JITTER

    def has_just_begun(self, within_s: float) -> bool:
        return self.in_flight and self._timer() - (self._started or 0) < within_s

    def hurry(self) -> None:
        self._hurried = not self.in_flight

    def aim(self, request: Hashable) -> None:
        """Put away an answer that is about something else. What is absent is so for any request."""
        if self.policy.one_subject and request != self.snapshot.request:
            kept = self.snapshot if self.snapshot.status == "absent" else Snapshot()
            self.snapshot = replace(kept, request=request)

    def begin(self, request: Hashable) -> None:
        self.aim(request)
        self.in_flight, self._hurried = True, False
        self._request, self._started = request, self._timer()

    def poll(self) -> Snapshot[object]:
        started, cpu_before, request = self._timer(), time.thread_time(), self._request
        answer = self._answer(request)
        took_s = self._timer() - started
        # Waiting for a local driver costs nobody anything; waiting for a scheduler does.
        cost_s = time.thread_time() - cpu_before if self.policy.local else took_s
        if self.policy.local and self.snapshot.data is None:
            cost_s = 0  # the first read also loads and starts the driver's library
        return replace(answer, took_s=took_s, cost_s=cost_s, request=request)

    def _answer(self, request: Hashable) -> Snapshot[object]:
        try:
            return Snapshot("ok", self._read(request), self._clock())
        except SourceError as error:
            status: Status = "absent" if isinstance(error, Absent) else "failed"
            return Snapshot(status, error=str(error), fix=error.fix)
        except Exception as error:  # a bug in one source must leave the others running
            return Snapshot("failed", error=describe_bug(error))

    def finish(self, answer: Snapshot[object]) -> None:
        self.in_flight, self._finished = False, self._timer()
        self._failures = 0 if answer.status == "ok" else self._failures + 1
        if self.policy.one_subject and answer.request != self.snapshot.request:
            self._started = None  # nobody wants this answer any more
        else:
            self._accept(answer)

    def note_silence(self) -> None:
        """Say so when the call in flight has outlasted the source's patience."""
        if self.in_flight and self._started is not None:
            waited = self._timer() - self._started
            error = f"no answer for {format_duration(waited)}"
            if waited >= self.policy.patience_s and error != self.snapshot.error:
                self._accept(Snapshot("failed", error=error, request=self.snapshot.request))

    def _accept(self, answer: Snapshot[object]) -> None:
        if answer.status != "ok" and self.snapshot.data is not None:
            answer = replace(self.snapshot, status="stale", error=answer.error, fix=answer.fix)
        if not (answer.status == self.snapshot.status == "absent"):  # no news, so no redrawing
            self.snapshot = answer
