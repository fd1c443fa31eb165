"""Remembers the log paths of the user's jobs, which most accounting forgets when a job ends."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import Any

from gpuview.model.job import JobKey, LogPlace
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.model.units import DAY
from gpuview.sources.context import SourceContext
from gpuview.sources.state_files import StateFile, keep_state_private

FILE = StateFile("log-paths.json", "gpuview_log_paths", 1, "jobs")
KEPT_S = 90 * DAY
MOST_KEPT = 10_000

Entry = tuple[float, LogPlace]  # with the time at which it was stored


def open_reader(_context: SourceContext) -> Reader[frozenset[LogPlace], Listing[LogPlace]]:
    keep_state_private()
    return remember


def remember(current: frozenset[LogPlace]) -> Listing[LogPlace]:
    """Adds the current log paths to the state file, and returns all the known paths.

    A state file that cannot be read is left as it is.
    """
    try:
        places = {place.key: place for _, place in FILE.read(_parsed)}
        if new := current - set(places.values()):
            with contextlib.suppress(OSError):  # the home folder may be full, or not writable
                _store(new)
    except SourceError as error:
        return Listing(tuple(current), f"{error}, so no log's path is remembered")
    return Listing(tuple((places | {place.key: place for place in new}).values()))


def _store(new: Iterable[LogPlace]) -> None:
    now = time.time()
    with FILE.locked():
        entries = *FILE.read(_parsed), *((now, place) for place in new)
        latest = {place.key: (stored_at, place) for stored_at, place in entries}
        newest = sorted(latest.values(), key=lambda entry: entry[0])[-MOST_KEPT:]
        FILE.write([_encoded(*entry) for entry in newest if entry[0] > now - KEPT_S])


def _parsed(fields: Sequence[Any]) -> Entry:
    stored_at, *texts = fields
    if not all(isinstance(each, str | None) for each in texts):
        raise TypeError("not text")
    scheduler, cluster, job_id, *rest = (each and clean(each) for each in texts)
    return float(round(stored_at)), LogPlace(JobKey(scheduler, cluster, job_id), *rest)


def _encoded(stored_at: float, place: LogPlace) -> list[object]:
    return [round(stored_at), *(text and original(text) for text in (*place.key, *place[1:]))]
