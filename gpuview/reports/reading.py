"""Reads what a view needs, once."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.backend import Backend
from gpuview.monitor.once import OneShotMonitor
from gpuview.views.view import Scope, View

CPU_WINDOW_S = 0.25
PROGRESS_AFTER_S = 1


class Reading:
    def __init__(self, view: View[Any], scope: Scope, backend: Backend) -> None:
        self._view, self._scope = view, scope
        self._monitor = OneShotMonitor(
            backend,
            lambda state: [*view.needs(state, scope).requests, *view.printed.requests],
            view.printed.service_timeout_s,
        )

    @property
    def state(self) -> ClusterState:
        return self._monitor.state

    def parts(self) -> Iterator[Sequence[Any]]:
        """The view's rows: all at once, or a part at a time if the scope asks for that."""
        by_part, last = self._scope.history.part_by_part, None
        for _ in self._rounds(by_part):
            if by_part and (rows := self._view.rows(self.state, self._scope)) is not last:
                yield (last := rows)
        host = self.state.local.host
        if "cpu_pct" in self._view.table.fields and host and host.processes:
            time.sleep(CPU_WINDOW_S)  # CPU use takes two readings
            self._monitor.poll_now(roles.PROCESSES)
            list(self._rounds(by_part))
        if not by_part:
            yield self._view.rows(self.state, self._scope)

    def _rounds(self, joins_parts: bool) -> Iterator[None]:
        shown_from, line = time.monotonic() + PROGRESS_AFTER_S, ""
        for _ in self._monitor.rounds(joins_parts):
            progress = self._monitor.progress
            if progress is not None and time.monotonic() > shown_from and sys.stderr.isatty():
                line = f"gpuview: reading, {progress:.0%} done"
                print(line, end="\r", file=sys.stderr, flush=True)
            yield
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


def read_once(view: View[Any], scope: Scope, backend: Backend) -> ClusterState:
    reading = Reading(view, scope, backend)
    list(reading.parts())
    return reading.state
