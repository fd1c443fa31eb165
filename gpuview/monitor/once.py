"""Runs the monitor until every wanted source has answered once, as a report needs."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from gpuview.model.backend import Backend
from gpuview.model.source import Policy
from gpuview.monitor.monitor import Monitor, Wanted

LOCAL_TIMEOUT_S = 10  # commands have timeouts of their own; a driver call has none
CHECK_EVERY_S = 0.05


class OneShotMonitor(Monitor):
    records_samples = False

    def __init__(
        self, backend: Backend, wanted: Wanted, service_timeout_s: float = math.inf
    ) -> None:
        sources = tuple(
            replace(each, policy=_only_once(each.policy, service_timeout_s))
            for each in backend.sources
        )
        super().__init__(backend._replace(sources=sources), wanted, self._start_thread)
        self._results: SimpleQueue[Callable[[], None]] = SimpleQueue()

    @property
    def progress(self) -> float | None:
        """Returns the lowest progress of the answers that are arriving in parts, or None."""
        shares = (feed.snapshot.progress for feed in self.feeds.values())
        return min((share for share in shares if share is not None), default=None)

    def rounds(self, joins_parts: bool = False) -> Iterator[None]:
        """Polls in rounds until nothing is left to poll, and yields after each round.

        An answer may lead to another query, as the driver's pids do, or be only a part of the
        whole.
        """
        is_first = True
        while self._poll() or is_first:
            is_first = False
            if joins_parts or self.progress is None:
                self._join()
            yield

    def _poll(self) -> bool:
        """Runs one round of polls, and returns whether there was anything to poll."""
        wait_s = self.start_due_polls()
        if not self._awaits_answer():
            time.sleep(wait_s or 0)
            return wait_s is not None
        while self._awaits_answer():
            with contextlib.suppress(Empty):
                self._results.get(timeout=CHECK_EVERY_S)()
        return True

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


def _only_once(policy: Policy, service_timeout_s: float) -> Policy:
    """Returns the policy changed to poll only once.

    A report cannot use a partial answer, so an error is not softened to 'stale'.
    """
    if policy.local:
        return policy._replace(
            interval_s=None, timeout_s=max(policy.timeout_s, LOCAL_TIMEOUT_S), keeps_last_good=False
        )
    return Policy(None, timeout_s=service_timeout_s, progress_gap_s=0, keeps_last_good=False)
