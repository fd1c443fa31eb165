"""Remembers where my jobs write. Most accounting forgets it when a job ends."""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from functools import partial

from gpuview.model.job import JobKey, LogPlace
from gpuview.model.snapshot import Listing
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.model.units import DAY, MIB
from gpuview.sources.context import SourceContext
from gpuview.sources.files import save, state_folder

MARK, VERSION = "gpuview_log_paths", 1
KEPT_S, MOST_KEPT = 90 * DAY, 10_000
MAX_FILE_BYTES = 64 * MIB

Entries = dict[JobKey, tuple[float, LogPlace]]  # with when each was stored


def open_reader(_context: SourceContext) -> Reader[frozenset[LogPlace], Listing[LogPlace]]:
    return partial(remember, os.path.join(state_folder(), "log-paths.json"))


def remember(path: str, current: frozenset[LogPlace]) -> Listing[LogPlace]:
    """Adds these to the file, and returns all. A file that is not understood is left as it is."""
    try:
        entries = _load(path)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        problem = "is damaged, too large or from a newer gpuview, so no log's path is remembered"
        return Listing(tuple(current), clean(f"{path} {problem}"))
    stored = {place for _, place in entries.values()}
    if new := {place.key: (time.time(), place) for place in current - stored}:
        entries |= new
        with contextlib.suppress(OSError):  # a home may be full, or closed
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            save(path, _encode(entries.values()), overwrite=True)
    return Listing(tuple(place for _, place in entries.values()))


def _load(path: str) -> Entries:
    try:
        with open(path, "rb") as file:
            document = json.loads(file.read(MAX_FILE_BYTES))
    except OSError:
        return {}
    if document[MARK] != VERSION:
        raise ValueError("another version")
    entries = {}
    for stored_at, *texts in document["jobs"]:
        if not all(isinstance(each, str | None) for each in texts):
            raise TypeError("not text")
        scheduler, cluster, job_id, *rest = (each and clean(each) for each in texts)
        key = JobKey(scheduler, cluster, job_id)
        entries[key] = float(round(stored_at)), LogPlace(key, *rest)
    return entries


def _encode(entries: Iterable[tuple[float, LogPlace]]) -> str:
    newest = sorted(entries, key=lambda entry: entry[0])[-MOST_KEPT:]
    jobs = [
        [round(stored_at), *(text and original(text) for text in (*place.key, *place[1:]))]
        for stored_at, place in newest
        if stored_at > time.time() - KEPT_S
    ]
    return json.dumps({MARK: VERSION, "jobs": jobs}) + "\n"
