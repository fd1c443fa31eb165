"""Reads a report's sources once, side by side."""

import threading
import time
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from gpuview.feed import PROGRESS_GAP_S, Feed
from gpuview.model.backend import Backend
from gpuview.model.history import HistoryQuery
from gpuview.model.polling import policies
from gpuview.model.snapshot import Snapshot
from gpuview.model.world import World
from gpuview.tables.table import Table

LOCAL_TIMEOUT_S = 10  # commands have timeouts of their own; a driver call has none
CPU_WINDOW_S = 0.25


def gather(table: Table[Any], backend: Backend, history: HistoryQuery) -> World:
    """Some requests follow from other answers, as the processes do from the driver's pids."""
    first = table.requests(backend.world, history)
    first.pop("processes", None)
    world = read_once(backend, backend.world, first)
    later = {
        name: each for name, each in table.requests(world, history).items() if name not in first
    }
    world = read_once(backend, world, later)
    if "cpu_pct" in table.fields and world.processes.data and world.processes.data.processes:
        time.sleep(CPU_WINDOW_S)
        world = read_once(backend, world, {"processes": later["processes"]})
    return world


def read_once(backend: Backend, world: World, requests: Mapping[str, Hashable]) -> World:
    rules = policies(world.settings)
    silence: Snapshot[object] = Snapshot("failed", error=f"no answer in {LOCAL_TIMEOUT_S} s")
    answers: dict[str, Any] = dict.fromkeys(requests, silence)

    def read(name: str) -> None:
        feed = Feed(backend.readers[name], rules[name], backend.clock)
        while True:
            feed.begin(requests[name])
            answers[name] = answer = feed.poll()
            if answer.progress is None:
                return
            time.sleep(PROGRESS_GAP_S * rules[name].local)

    threads = {name: threading.Thread(target=read, args=[name], daemon=True) for name in requests}
    for thread in threads.values():
        thread.start()
    for name, thread in threads.items():
        thread.join(LOCAL_TIMEOUT_S if name in ("nvml", "processes") else None)
    return replace(world, now=backend.clock(), **answers)
