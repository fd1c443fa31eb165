"""Starts the app's first polls while the app itself is still being imported."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gpuview.model.backend import Backend
from gpuview.monitor.monitor import Monitor, RunInThread, Wanted


class EarlyMonitor(Monitor):
    """Its polls run in plain threads, and their results wait until `hand_over`."""

    def __init__(self, backend: Backend, wanted: Wanted) -> None:
        super().__init__(backend, wanted, self._start_thread)
        self._started: list[tuple[Future[Any], Callable[[Any], None]]] = []

    def hand_over(self, wanted: Wanted, run_in_thread: RunInThread) -> None:
        self._wanted, self._run_in_thread = wanted, run_in_thread
        while self._started:
            result, done = self._started.pop()
            if result.done():
                done(result.result())
            else:
                run_in_thread(result.result, done)

    def _start_thread(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        result = Future[Any]()
        threading.Thread(target=lambda: result.set_result(work()), daemon=True).start()
        self._started.append((result, done))
