"""Starts the app's first polls while the app itself is still being imported."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from gpuview.model.backend import Backend
from gpuview.monitor.monitor import Monitor, RunInThread, Wanted

LONGEST_CATCH_UP_S = 0.1


class EarlyMonitor(Monitor):
    """A monitor whose polls run in plain threads until `hand_over` is called."""

    def __init__(self, backend: Backend, wanted: Wanted) -> None:
        super().__init__(backend, wanted, self._start_thread)
        self._started: dict[Future[Any], Callable[[Any], None]] = {}

    def catch_up(self) -> None:
        """Starts the polls, and waits briefly for the local ones and for the join of their data."""
        deadline = time.monotonic() + LONGEST_CATCH_UP_S
        while True:
            self._take_results()
            self.step()
            if not self.awaits_local_answer or (left_s := deadline - time.monotonic()) <= 0:
                return
            wait(self._started, left_s, FIRST_COMPLETED)

    def hand_over(self, wanted: Wanted, run_in_thread: RunInThread) -> None:
        self._wanted = wanted
        self._run_in_thread = run_in_thread
        self._take_results()
        while self._started:
            result, done = self._started.popitem()
            run_in_thread(result.result, done)

    def _take_results(self) -> None:
        for result in list(filter(Future.done, self._started)):
            self._started.pop(result)(result.result())

    def _start_thread(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        result = Future[Any]()
        threading.Thread(target=lambda: result.set_result(work()), daemon=True).start()
        self._started[result] = done
