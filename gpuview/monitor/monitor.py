"""Decides which sources are wanted and due, and keeps the latest state."""

import time
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import chain
from typing import Any

from gpuview.analysis.join import join
from gpuview.analysis.state import ClusterState
from gpuview.model.backend import Backend
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import AnswerKey, Request, Role, Source, serving
from gpuview.monitor.feed import Feed

AWAY_AFTER_S = 15 * 60
TICK_S = 1  # the state's clock advances at least this often
TOGETHER_S = 0.05  # local polls that are this close start together, and are joined together
SLOW_POLL_S = 3  # nothing waits for a service's poll that has taken longer
# One service may refresh its queue and its nodes at once. Each fork delays the response to keys.
REFRESHES_AT_ONCE = 2

Wanted = Callable[[ClusterState], Iterable[Request]]
# Calls its first argument in a worker thread, and then passes the result to its second argument in
# the monitor's own thread.
RunInThread = Callable[[Callable[[], Any], Callable[[Any], None]], None]


class Monitor:
    """Schedules the polls of the wanted sources, and joins their answers into `state`.

    It belongs to one thread, which calls `step` after each result and whenever `step` says to.
    """

    records_samples = True  # for the timeline

    def __init__(self, backend: Backend, wanted: Wanted, run_in_thread: RunInThread) -> None:
        self.state = ClusterState(
            me=backend.me,
            other_user=backend.other_user,
            hostname=backend.hostname,
            settings=backend.settings,
            demo=backend.demo,
            now=backend.clock(),
            snapshots=Snapshots(backend.sources),
        )
        self.feeds: dict[AnswerKey, Feed] = {}
        self.paused = False
        self.last_input = time.monotonic()
        self.is_joining = False
        self._outdated: list[object] = []
        self._backend = backend
        self._wanted = wanted
        self._run_in_thread = run_in_thread
        self._last_wanted: dict[Source[Any, Any], AnswerKey] = {}

    @property
    def user_is_away(self) -> bool:
        return time.monotonic() - self.last_input > AWAY_AFTER_S

    @property
    def awaits_local_answer(self) -> bool:
        return self.is_joining or any(
            feed.in_flight and feed.policy.local for feed in self.feeds.values()
        )

    def step(self) -> float:
        """Starts the polls and the join that are due. Returns the seconds until the next step."""
        if self._outdated:
            self._run_in_thread(partial(_free_one_by_one, self._outdated), lambda _: None)
            self._outdated = []
        wait_s = min(self.start_due_polls() or TICK_S, TICK_S)
        if any(_has_just_started(feed) for feed in self.feeds.values()):
            return min(wait_s, TOGETHER_S)
        self.start_join()
        return wait_s

    def poll_now(self, role: Role[Any, Any] | None = None) -> None:
        """Makes the wanted sources due: all of them, or those of one role."""
        for request in self._wanted(self.state):
            if not request.once and role in (None, request.role):
                for source in self._sources_for(request):
                    if feed := self.feeds.get(source.key(request.role, request.query)):
                        feed.poll_now()

    def start_due_polls(self) -> float | None:
        """Starts the polls that are due. Returns the seconds until the next, or None if none."""
        waits = []
        started: list[Feed] = []
        for key, query in self._open_queries().items():
            feed = self.feeds[key]
            feed.check_timeout()
            wait_s = feed.seconds_until_due(query, self.user_is_away)
            if feed.is_releasable and self._is_frozen(key) and not feed.in_flight:
                wait_s = None if feed.releases else 0  # a last poll, which lets go of the device
            if wait_s is None or not (feed.policy.local or self._may_poll_service(key)):
                continue
            if wait_s <= _lead_s(feed, started):
                started.append(feed)
                feed.begin(query, releases=self.paused or self.user_is_away)
                self._run_in_thread(feed.poll, feed.finish)
            else:
                waits.append(wait_s)
        return min(waits, default=None)

    def start_join(self) -> None:
        """Starts a join of the latest snapshots into a new state, unless one is running.

        Nothing is started unless a snapshot or the clock's second has changed.
        """
        if self.is_joining:
            return
        shown = self.state.snapshots.by_key
        now = self._backend.clock()
        latest = {
            key: shown[key] if self._is_frozen(key) or self._awaits_others(key) else feed.snapshot
            for key, feed in self.feeds.items()
            if feed.snapshot.status != "loading"
        }
        if latest != shown or int(now) != int(self.state.now):
            self.is_joining = True
            snapshots = Snapshots(self._backend.sources, latest)
            work = partial(
                join,
                self.state,
                snapshots,
                now,
                record_samples=self.records_samples and not self.paused,
            )
            self._run_in_thread(work, self._finish_join)

    def _finish_join(self, state: ClusterState) -> None:
        old = self.state
        if state.jobs.without_readings is not old.jobs.without_readings:
            self._outdated += chain.from_iterable(old.jobs.rows.values())
        for source, by_node in old.remote.items():
            if state.remote.get(source) is not by_node:
                self._outdated += by_node.values()
        self.state = state
        self.is_joining = False

    def _sources_for(self, request: Request) -> tuple[Source[Any, Any], ...]:
        return serving(self._backend.sources, request.role, request.scheduler, request.cluster)

    def _open_queries(self) -> dict[AnswerKey, Hashable]:
        """Gives each wanted query a feed, and returns those that are to be polled."""
        wanted: set[AnswerKey] = set()
        queries: dict[AnswerKey, Hashable] = {}
        for request in self._wanted(self.state):
            for source in self._sources_for(request):
                key = self._last_wanted[source] = source.key(request.role, request.query)
                wanted.add(key)
                if key not in self.feeds:
                    self.feeds[key] = self._new_feed(source)
                if request.once and self.feeds[key].snapshot.status != "loading":
                    continue
                query = source.query_for(request.role, request.query)
                if key in queries and source.role.merge:
                    query = source.role.merge(queries[key], query)
                queries[key] = query
        for key in self.feeds.keys() - wanted:
            self._drop_unwanted(key)
        return queries

    def _new_feed(self, source: Source[Any, Any]) -> Feed:
        open_reader = partial(self._backend.open_reader, source)
        feed = Feed(open_reader, source.policy, self._backend.clock, merge=source.role.merge)
        for other in self._feeds_of(source):
            if other.snapshot.status == "absent":
                feed.inherit_absence(other)
        return feed

    def _feeds_of(self, source: Source[Any, Any]) -> list[Feed]:
        return [feed for (owner, _), feed in self.feeds.items() if owner is source]

    def _drop_unwanted(self, key: AnswerKey) -> None:
        """Drops a feed that is no longer wanted, and closes its reader if it can be closed.

        Otherwise a source's last feed is kept, so that going back to a tab sends no command.
        """
        source, _ = key
        feed = self.feeds[key]
        if feed.in_flight:
            return
        if feed.is_closable:
            self._run_in_thread(feed.close, lambda _: None)
            del self.feeds[key]
        elif key != self._last_wanted[source]:
            del self.feeds[key]

    def _may_poll_service(self, key: AnswerKey) -> bool:
        """Returns whether this query may be sent to a shared service now.

        A service gets one query at a time from each source, and no refresh during a pause. Services
        are refreshed in turn, since each thread that parses slows the response to keys.
        """
        source, _ = key
        if self._is_frozen(key) or any(feed.in_flight for feed in self._feeds_of(source)):
            return False
        if not self._is_refreshed(key):
            return True
        polled = self._being_polled()
        is_its_turn = all(each.scheduler == source.scheduler for each in polled)
        return is_its_turn and len(polled) < REFRESHES_AT_ONCE

    def _awaits_others(self, key: AnswerKey) -> bool:
        """Returns whether a new answer is held back until the other services have answered.

        The queue, the nodes and the readings then change together, in one join.
        """
        is_ok = self.feeds[key].snapshot.status == "ok"
        return is_ok and self._is_refreshed(key) and bool(self._being_polled())

    def _is_refreshed(self, key: AnswerKey) -> bool:
        """Returns whether a service's answer is already shown. A first answer never waits."""
        return _is_regular_service(self.feeds[key]) and key in self.state.snapshots.by_key

    def _being_polled(self) -> list[Source[Any, Any]]:
        return [
            source
            for (source, _), feed in self.feeds.items()
            if _is_regular_service(feed)
            and feed.in_flight
            and (feed.seconds_in_flight or 0) < SLOW_POLL_S
        ]

    def _is_frozen(self, key: AnswerKey) -> bool:
        """Returns whether a pause holds this answer as it is on screen.

        A query that is opened during the pause still gets its first answer.
        """
        return self.paused and key in self.state.snapshots.by_key


def _free_one_by_one(items: list[object]) -> None:
    """Frees the items one at a time, so that key presses are handled in between.

    Python would free 100,000 jobs, or an hour of 8,000 GPUs, in one step of about 60 ms, which
    nothing can interrupt.
    """
    while items:
        items.pop()


def _lead_s(feed: Feed, started: Iterable[Feed]) -> float:
    """Returns how many seconds early the feed's poll may start.

    Local sources thereby fall into step, and share one join and one repaint.
    """
    if not feed.policy.local:
        return 0
    intervals = (each.policy.interval_s or 0 for each in started if each.policy.local)
    faster = (each for each in intervals if each < (feed.policy.interval_s or 0))
    return max(TOGETHER_S, min(faster, default=0) - TOGETHER_S)


def _has_just_started(feed: Feed) -> bool:
    seconds = feed.seconds_in_flight
    return feed.policy.local and seconds is not None and seconds < TOGETHER_S


def _is_regular_service(feed: Feed) -> bool:
    return not feed.policy.local and feed.policy.interval_s is not None
