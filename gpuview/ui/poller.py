"""Runs the feeds that the screens need in worker threads, and publishes what they bring."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from textual.app import App

from gpuview.analysis.timeline import witnessed
from gpuview.feed import Feed
from gpuview.model.backend import Backend
from gpuview.model.polling import policies
from gpuview.model.snapshot import Snapshot
from gpuview.model.world import World
from gpuview.ui.screen import app_of

Requests = Mapping[str, Hashable]

REST_AFTER_S = 15 * 60
TICK_S = 1
SOON_S = 0.05  # feeds that are due within this time start together


class Poller:
    def __init__(
        self,
        app: App[Any],
        backend: Backend,
        wanted: Callable[[World], Requests],
        publish: Callable[[World], None],
    ) -> None:
        self._app, self._clock, self._wanted, self._publish = app, backend.clock, wanted, publish
        rules = policies(backend.world.settings)
        self.feeds = {
            name: Feed(read, rules[name], backend.clock) for name, read in backend.readers.items()
        }
        self.world = backend.world
        self.paused = False
        self.last_key = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def resting(self) -> bool:
        return time.monotonic() - self.last_key > REST_AFTER_S

    def refresh(self, *names: str) -> None:
        for name in names or self._wanted(self.world):
            self.feeds[name].hurry()
        self.pump()

    def amend(self, **fields: Any) -> None:
        self.world = replace(self.world, **fields)
        self._publish(self.world)

    def pump(self) -> None:
        """Start what is due, and come back when the next feed is."""
        waits: list[float] = [TICK_S]
        for name, request in self._wanted(self.world).items():
            feed = self.feeds[name]
            feed.aim(request)
            feed.note_silence()
            if self._is_frozen(name) and not feed.policy.local:
                continue
            wait = feed.seconds_until_due(request, self.resting)
            if wait is not None and wait <= SOON_S * feed.policy.local:
                feed.begin(request)
                self._app.run_worker(partial(self._poll, feed), name, thread=True)
            elif wait is not None:
                waits.append(wait)
        # This node's readings take a moment, and are then drawn together with the clock.
        if any(feed.policy.local and feed.has_just_begun(SOON_S) for feed in self.feeds.values()):
            waits.append(SOON_S)
        else:
            self._update_world()
        if self._timer:
            self._timer.cancel()
        # Textual's own timers are a task each.
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(max(min(waits), 0.01), self._app.call_later, self.pump)

    def _poll(self, feed: Feed) -> None:
        self._app.call_later(self._finish, feed, feed.poll())

    def _finish(self, feed: Feed, answer: Snapshot[object]) -> None:
        feed.finish(answer)
        self.pump()

    def _update_world(self) -> None:
        now = self._clock()
        changed: dict[str, Any] = {
            name: feed.snapshot
            for name, feed in self.feeds.items()
            if feed.snapshot is not self.world.snapshot(name) and not self._is_frozen(name)
        }
        if changed or int(now) != int(self.world.now):
            self.world = replace(self.world, now=now, **changed)
            seen = self.world.seen
            with app_of(self._app).surviving_bugs():
                seen = seen if self.paused else witnessed(self.world)
            self.amend(seen=seen)
            if changed:  # an answer may raise a question, as the driver's pids do
                self._app.call_later(self.pump)

    def _is_frozen(self, name: str) -> bool:
        """A pause holds what is on screen. What is opened meanwhile still gets its first answer."""
        shown, feed = self.world.snapshot(name), self.feeds[name]
        other_subject = feed.policy.one_subject and shown.request != feed.snapshot.request
        return self.paused and shown.status != "loading" and not other_subject
