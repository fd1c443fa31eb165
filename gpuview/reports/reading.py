"""Reads what a view needs, once."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.backend import Backend
from gpuview.model.source import Request, Role
from gpuview.monitor.once import OneShotMonitor
from gpuview.views.needs import Needs
from gpuview.views.view import Scope, View

WINDOW_S = 0.25  # CPU use and GPU activity each lie between two readings
PROGRESS_AFTER_S = 1


class Reading:
    def __init__(self, view: View[Any], scope: Scope, backend: Backend) -> None:
        self._view, self._scope = view, scope
        sampled = (column for column in view.table.columns if column.is_sampled)
        self._samples_activity = any({each.key, *each.aliases} & scope.named for each in sampled)
        self._holds_back_rows = False
        self._needs: tuple[ClusterState, Needs] | None = None
        self._monitor = OneShotMonitor(backend, self._requests, view.printed.service_timeout_s)

    def _requests(self, state: ClusterState) -> list[Request]:
        if not self._needs or self._needs[0] is not state:  # it is the same between two parts
            self._needs = state, self._view.needs(state, self._scope)
        _, needs = self._needs
        if self._holds_back_rows:
            needs = needs._replace(required=())
        return [*needs.requests, *self._view.printed.requests]

    @property
    def state(self) -> ClusterState:
        return self._monitor.state

    def parts(self) -> Iterator[Sequence[Any]]:
        """Yields the view's rows: all at once, or a part at a time if the scope asks for that."""
        by_part, last = self._scope.history.part_by_part, None
        if by_part:  # a part is added up at once, so all that adds to it has to be there first
            self._holds_back_rows = True
            list(self._rounds(joins_parts=False))
            self._holds_back_rows = False
        for _ in self._rounds(by_part):
            if by_part and (rows := self._view.rows(self.state, self._scope)) is not last:
                yield (last := rows)
        host = self.state.local.host
        if "cpu_pct" in self._view.table.fields and host and host.processes:
            self._read_again(roles.PROCESSES, after_s=WINDOW_S)
        if self._samples_activity and self.state.local.reading:
            self._read_again(roles.LOCAL_GPUS, after_s=0)  # the first of its two samples
            self._read_again(roles.LOCAL_GPUS, after_s=WINDOW_S)
        if not by_part:
            yield self._view.rows(self.state, self._scope)

    def read_anew(self) -> ClusterState:
        self._read_again(None, after_s=0)
        return self.state

    def _read_again(self, role: Role[Any, Any] | None, after_s: float) -> None:
        time.sleep(after_s)
        self._monitor.poll_now(role)
        list(self._rounds(joins_parts=False))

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
