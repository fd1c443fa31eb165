"""Runs the monitor until every wanted source has answered once, as a report needs."""

import contextlib
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from gpuview.analysis.state import ClusterState
from gpuview.model.backend import Backend
from gpuview.model.source import Policy
from gpuview.monitor.monitor import TICK_S, Monitor, Wanted

LOCAL_TIMEOUT_S = 10  # commands have timeouts of their own; a driver call has none


class OneShotMonitor(Monitor):
    records_samples = False

    def __init__(self, backend: Backend, wanted: Wanted) -> None:
        sources = tuple(replace(each, policy=_only_once(each.policy)) for each in backend.sources)
        super().__init__(backend._replace(sources=sources), wanted, self._start_thread)
        self._results: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def run(self) -> ClusterState:
        """An answer may raise another query, as the driver's pids do, so this takes rounds."""
        self._poll_all()
        self._join()
        while self._poll_all():
            self._join()
        return self.state

    def _poll_all(self) -> bool:
        """Returns whether there was anything to poll."""
        polled = False
        while (wait_s := self.start_due_polls()) is not None or self._awaits_answer():
            polled = True
            with contextlib.suppress(Empty):
                self._results.get(timeout=wait_s or TICK_S)()
        return polled

    def _awaits_answer(self) -> bool:
        awaits = any(feed.in_flight and not feed.has_timed_out for feed in self.feeds.values())
        for feed in self.feeds.values():
            feed.check_timeout()
        return awaits

    def _join(self) -> None:
        self.start_join()
        while self.is_joining:
            self._results.get()()

    def _start_thread(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        threading.Thread(
            target=lambda: self._results.put(partial(done, work())), daemon=True
        ).start()


def _only_once(policy: Policy) -> Policy:
    """A part of an answer is no answer here, so an error is not softened to 'stale'."""
    if policy.local:
        return policy._replace(interval_s=None, timeout_s=LOCAL_TIMEOUT_S, keeps_last_good=False)
    return Policy(None, timeout_s=math.inf, progress_gap_s=0, keeps_last_good=False)
