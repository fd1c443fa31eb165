"""Notices that a job has stopped advancing on this node, and then keeps its stacks."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from statistics import median

from gpuview.model.stacks import BRIEF_LOOK_S, KeptLooks, NodeLook, ProcessLook
from gpuview.model.units import KIB, MINUTE
from gpuview.sources.job_processes import JobProcesses
from gpuview.sources.stacks.activity import Activities
from gpuview.sources.stacks.identity import is_gpuview

LEAST_SILENCE_S = 25
USUAL_GAPS = 3  # a sign is overdue after so many of its usual gaps
LEAST_SIGHTINGS = 3  # before a sign is expected again
LEAST_BYTES = 16 * KIB  # from one check to the next; a launcher's polling reads less
READINGS_KEPT = 3
LOOKS_KEPT = 4
# The time between two looks grows with the length of the standstill, between these bounds.
LOOK_GAPS_S = 15, 5 * MINUTE
LOOK_GAP_SHARE = 1 / 8

_ANY_WORK = "any work"
_GPUS = "GPUs"


class Rhythm:
    """When a sign of life was seen, such as the growth of one log."""

    def __init__(self, now: float, sightings: int) -> None:
        self._seen_at = now
        self._sightings = sightings
        self._gaps: deque[float] = deque(maxlen=15)

    def note(self, now: float) -> None:
        self._gaps.append(now - self._seen_at)
        self._seen_at = now
        self._sightings += 1

    def is_overdue(self, now: float) -> bool:
        usual_s = median(self._gaps) if len(self._gaps) >= LEAST_SIGHTINGS - 1 else 0
        due_s = max(LEAST_SILENCE_S, USUAL_GAPS * usual_s - 5)
        return self._sightings >= LEAST_SIGHTINGS and now - self._seen_at >= due_s


class StandstillWatch:
    """Takes stacks while a sign of life that the job used to give is overdue.

    Only the rules decide whether that is trouble. While the job's GPUs work, it takes none.
    """

    def __init__(self, node: str, processes: JobProcesses, save: Callable[[str], object]) -> None:
        self._node = node
        self._processes = processes
        self._save = save
        self._activities = Activities(READINGS_KEPT)
        self._rhythms: dict[Hashable, Rhythm] = {
            _ANY_WORK: Rhythm(time.monotonic(), LEAST_SIGHTINGS)
        }
        self._log_sizes: dict[str, int] = {}
        self._overdue: set[Hashable] = set()
        self._changed_at = self._looked_at = 0.0
        self._places: dict[int, tuple[Hashable, float]] = {}  # by pid: its place, and since when
        self.kept = KeptLooks()

    @property
    def stands_still(self) -> bool:
        return bool(self._overdue)

    def check(self, gpus_work: bool) -> None:
        """Notes the signs of life since the last check, and takes a look if one is due."""
        now = time.monotonic()
        for sign in self._signs(gpus_work):
            if sign in self._rhythms:
                self._rhythms[sign].note(now)
            else:
                self._rhythms[sign] = Rhythm(now, 1)
        present = {_ANY_WORK, _GPUS, *self._log_sizes, *self._activities}
        self._rhythms = {sign: each for sign, each in self._rhythms.items() if sign in present}
        overdue = {sign for sign, rhythm in self._rhythms.items() if rhythm.is_overdue(now)}
        overdue = set() if gpus_work else overdue
        has_changed = overdue != self._overdue
        self._overdue = overdue
        self._changed_at = now if has_changed else self._changed_at
        shortest_s, longest_s = LOOK_GAPS_S
        gap_s = min(longest_s, max(shortest_s, LOOK_GAP_SHARE * (now - self._changed_at)))
        if overdue and (has_changed or now - self._looked_at >= gap_s):
            self._keep(KeptLooks((*self.kept.looks, self._look())[-LOOKS_KEPT:]))
        elif has_changed:
            self._places.clear()
            self._keep(self.kept._replace(resumed_at=round(time.time())))

    def _signs(self, gpus_work: bool) -> Iterator[Hashable]:
        """Yields each log that has grown, each process that has run, and any work that was done."""
        listed = self._processes.listed().items()
        members = {
            pid: stat for pid, stat in listed if pid in self._activities or not is_gpuview(pid)
        }
        for pid in self._activities.keys() - members.keys():
            del self._activities[pid]
        self._activities.note(members)
        sizes = {}
        for path in self._processes.open_logs():
            with contextlib.suppress(OSError):
                sizes[path] = os.path.getsize(path)
        grown = [path for path, size in sizes.items() if size != self._log_sizes.get(path, 0)]
        self._log_sizes = sizes
        yield from grown
        yield from (pid for pid, activity in self._activities.items() if activity.has_just_run)
        moved_bytes = sum(activity.just_moved_bytes for activity in self._activities.values())
        yield from [_GPUS] * gpus_work
        yield from [_ANY_WORK] * bool(gpus_work or grown or moved_bytes >= LEAST_BYTES)

    def _look(self) -> NodeLook:
        from gpuview.sources.stacks.look import look  # most jobs never need it

        taken = look(self._node, self._processes.listed, BRIEF_LOOK_S, may_signal=False)
        self._looked_at = time.monotonic()
        self._places = {each.pid: self._place_and_since(each) for each in taken.processes}
        return taken._replace(processes=tuple(map(self._with_its_past, taken.processes)))

    def _place_and_since(self, process: ProcessLook) -> tuple[Hashable, float]:
        """Returns where the process stands, and since when it has, by the looks so far."""
        now = self._looked_at
        if not (activity := self._activities.get(process.pid)) or not process.stays_in_place:
            return None, now
        place = process.own_frames or process.frames or (process.state, process.waiting_on)
        earlier_place, since = self._places.get(process.pid, (None, now))
        since = since if place == earlier_place else now
        if process.asleep_s and not activity.has_just_run:
            since = min(since, activity.ran_at)
        return place, max(since, activity.moved_data_at)

    def _with_its_past(self, process: ProcessLook) -> ProcessLook:
        """Returns the process with the figures of the last checks, which cover more time."""
        if not (activity := self._activities.get(process.pid)):
            return process
        longer = activity.described(process)
        if (process.cpu_pct or 0) > (longer.cpu_pct or 0) + 10:  # it has woken just now
            return process
        still_s = self._looked_at - self._places[process.pid][1]
        return longer._replace(state=process.state, still_s=round(still_s, 1))

    def _keep(self, kept: KeptLooks) -> None:
        from gpuview.sources.stacks.files import as_json

        self.kept = kept
        self._save(as_json(kept))
