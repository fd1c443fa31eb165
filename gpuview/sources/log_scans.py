"""Scans the logs of runs. A file is read again only when it has changed."""

import os
import time
from functools import lru_cache

from gpuview.logs.scan import scanned
from gpuview.model.log import LogQuery
from gpuview.model.log_scan import LogScan, RunLogs, ScanQuery
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.units import MINUTE
from gpuview.sources.context import SourceContext
from gpuview.sources.log_search import search
from gpuview.sources.logs import OpenLog, opened

PART_S = 1  # many logs are answered in parts
SETTLED_S = 2 * MINUTE  # an ended run's log that has been silent so long is not looked at again

_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


def open_reader(_context: SourceContext) -> Reader[frozenset[ScanQuery], Listing[RunLogs]]:
    return LogScanner().read


class LogScanner:
    def __init__(self) -> None:
        self._search = lru_cache(maxsize=1024)(search)
        self._known: dict[ScanQuery, RunLogs] = {}
        self._due: set[ScanQuery] = set()  # what is left of this round

    def read(self, queries: frozenset[ScanQuery]) -> Listing[RunLogs]:
        known = self._known = {each: self._known[each] for each in queries & self._known.keys()}
        due = self._due & queries or {each for each in known if not _is_settled(known[each])}
        self._due = due | (queries - known.keys())
        deadline = time.monotonic() + PART_S
        while self._due and time.monotonic() < deadline:
            query = self._due.pop()
            known[query] = RunLogs(query, tuple(self._scan(query, *file) for file in query.files))
        progress = 1 - len(self._due) / len(queries) if self._due else None
        return Listing(tuple(known.values()), progress=progress)

    def _scan(self, query: ScanQuery, stream: str, file: LogQuery) -> LogScan:
        earlier = self._known[query].scans if query in self._known else ()
        try:
            with opened(file, self._search) as log:
                size, written_at = log.status.st_size, log.status.st_mtime
                for scan in earlier:
                    if (scan.stream, scan.size_bytes, scan.written_at) == (
                        stream,
                        size,
                        written_at,
                    ):
                        return scan._replace(read_at=time.time())
                path = log.found_at or file.path
                return _scanned(
                    LogScan(stream, path, None, size, written_at, time.time()), log, query
                )
        except SourceError as error:
            return LogScan(stream, file.path, str(error), read_at=time.time())


def _scanned(scan: LogScan, log: OpenLog, query: ScanQuery) -> LogScan:
    if os.pread(log.descriptor, 8, 0).startswith(_COMPRESSED):
        raise SourceError("it is compressed; unpack it first")
    return scanned(scan, lambda start, end: os.pread(log.descriptor, end - start, start), query)


def _is_settled(logs: RunLogs) -> bool:
    is_quiet = all(scan.read_at - scan.written_at > SETTLED_S for scan in logs.scans)
    return is_quiet and not logs.query.is_running
