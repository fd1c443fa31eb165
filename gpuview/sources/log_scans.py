"""Scans the logs of runs. A file is read again only when it has changed."""

import os
import time
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

from gpuview.logs.causes import UNEXPLAINED
from gpuview.logs.results import failure_in_result
from gpuview.logs.scan import scanned
from gpuview.model.log import OTHER_STREAM, LogQuery
from gpuview.model.log_scan import LogScan, RunLogs, ScanQuery
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.model.units import MIB, MINUTE
from gpuview.sources.context import SourceContext
from gpuview.sources.log_search import Folders
from gpuview.sources.logs import OpenLog, opened
from gpuview.sources.other_logs import other_logs, rank_of_file

MOST_OTHERS_SHOWN = 2
LARGEST_RESULT_BYTES = 4 * MIB
PART_S = 1  # many logs are answered in parts
SETTLED_S = 2 * MINUTE  # an ended run's log that has been silent so long is not looked at again


def open_reader(_context: SourceContext) -> Reader[frozenset[ScanQuery], Listing[RunLogs]]:
    return LogScanner().read


class LogScanner:
    def __init__(self) -> None:
        self._folders = Folders()
        self._search = lru_cache(maxsize=1024)(lambda *what: self._folders.search(*what))
        self._known: dict[ScanQuery, RunLogs] = {}
        self._others: dict[ScanQuery, list[LogScan]] = {}  # also those that tell nothing
        self._due: set[ScanQuery] = set()  # what is left of this round

    def read(self, queries: frozenset[ScanQuery]) -> Listing[RunLogs]:
        known = self._known = {each: self._known[each] for each in queries & self._known.keys()}
        self._others = {each: self._others[each] for each in known}
        if not self._due:
            self._folders = Folders()
        due = self._due & queries or {each for each in known if not _is_settled(known[each])}
        self._due = due | (queries - known.keys())
        deadline = time.monotonic() + PART_S
        while self._due and time.monotonic() < deadline:
            query = self._due.pop()
            known[query] = self._read_run(query)
        progress = 1 - len(self._due) / len(queries) if self._due else None
        return Listing(tuple(known.values()), progress=progress)

    def _read_run(self, query: ScanQuery) -> RunLogs:
        earlier = [*self._known[query].scans, *self._others[query]] if query in self._known else []
        own = [self._scan(query, stream, file, earlier) for stream, file in query.files]
        paths = other_logs([original(scan.path) for scan in own], query.others)
        others = [self._scan(query, OTHER_STREAM, LogQuery(clean(path)), earlier) for path in paths]
        self._others[query] = others
        return RunLogs(query, (*own, *_most_telling(others, query.has_failed)))

    def _scan(
        self, query: ScanQuery, stream: str, file: LogQuery, earlier: Sequence[LogScan]
    ) -> LogScan:
        try:
            with opened(file, self._search) as log:
                status, path = log.status, log.found_at or file.path
                scan = LogScan(stream, path, None, status.st_size, status.st_mtime, time.time())
                same = (each for each in earlier if each.path == path and each.stream == stream)
                before = next(same, None)
                if before and (before.size_bytes, before.written_at) == (
                    scan.size_bytes,
                    scan.written_at,
                ):
                    return before._replace(read_at=scan.read_at)
                return _scanned(scan, log, query)
        except SourceError as error:
            return LogScan(stream, file.path, str(error), read_at=time.time())


def _scanned(scan: LogScan, log: OpenLog, query: ScanQuery) -> LogScan:
    def read(start: int, end: int) -> bytes:
        return os.pread(log.descriptor, end - start, start)

    if scan.stream != OTHER_STREAM:
        return scanned(scan, read, query)
    if scan.path.endswith(".pkl"):
        return scan._replace(failure=failure_in_result(read(0, LARGEST_RESULT_BYTES)))
    scan = scanned(scan, read, query)
    rank = rank_of_file(scan.path)
    if scan.failure and scan.failure.rank is None and rank:
        return scan._replace(failure=scan.failure._replace(rank=rank))
    return scan


def _most_telling(others: Sequence[LogScan], has_failed: bool) -> list[LogScan]:
    """Returns a few files that show a failure, and the latest that shows progress.

    Such a file may be no log at all, so a guess counts only for a run that has failed.
    """

    def rank(scan: LogScan) -> tuple[bool, bool, float]:
        assert scan.failure
        return scan.failure.is_guess, scan.failure.cause.part == "echo", scan.written_at

    failed = [
        scan
        for scan in others
        if scan.failure
        and scan.failure.cause is not UNEXPLAINED
        and (has_failed or not scan.failure.is_guess)
    ]
    kept = sorted(failed, key=rank)[:MOST_OTHERS_SHOWN]
    advancing = sorted((scan for scan in others if scan.progress), key=attrgetter("written_at"))
    return kept + [scan._replace(failure=None) for scan in advancing[-1:] if scan not in kept]


def _is_settled(logs: RunLogs) -> bool:
    is_quiet = all(scan.read_at - scan.written_at > SETTLED_S for scan in logs.scans)
    return is_quiet and not logs.query.is_running
