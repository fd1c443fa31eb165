"""Reads a window of lines from a log file, however large the file is."""

import os
import stat
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from gpuview.model.log import (
    NO_SUCH_FILE,
    LogPartQuery,
    LogQuery,
    LogSearch,
    LogText,
    TextSearch,
    with_only_colours,
)
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.model.units import MIB
from gpuview.sources.context import SourceContext
from gpuview.sources.log_file import LONGEST_SCAN_BYTES, LogFile
from gpuview.sources.log_search import search

LONGEST_LINE = 8192
PART_BYTES = MIB

_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


class OpenLog(NamedTuple):
    descriptor: int
    status: os.stat_result
    found_at: str | None  # the path that a search found, if not the one that was asked for


@contextmanager
def opened(query: LogQuery, find: Callable[[str, LogSearch], str] = search) -> Iterator[OpenLog]:
    """Opens the queried log, and searches for it if allowed and its path does not exist.

    Whatever goes wrong with the file, now or while it is read, raises SourceError.
    """
    path = os.path.expanduser(original(query.path))
    if path.startswith("~"):
        raise SourceError("its owner's home folder is not known on this host")
    if not os.path.isabs(path):  # it would name a file in gpuview's own folder
        fix = "Accounting learns it some seconds after a job starts. r reloads the history."
        raise SourceError("the job's folder is not known", fix)
    if query.name_in_folder and os.path.isdir(path):
        path = os.path.join(path, query.name_in_folder)
    found = None
    try:
        if query.search_for and not os.path.lexists(path):
            found = find(os.path.dirname(path), query.search_for)
        # Without O_NONBLOCK, opening a named pipe waits for a writer.
        descriptor = os.open(found or path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise SourceError("not a regular file")
            if os.pread(descriptor, 8, 0).startswith(_COMPRESSED):
                raise SourceError("it is compressed; unpack it first")
            yield OpenLog(descriptor, status, found and clean(found))
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        fix = "It may not be written yet, have been moved, or lie on the node's own disk."
        raise SourceError(NO_SUCH_FILE, fix) from None
    except PermissionError:
        raise SourceError("you may not read this file") from None
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror}") from None


def open_parts(_context: SourceContext) -> Reader[LogPartQuery, bytes]:
    find = lru_cache(maxsize=1)(search)

    def read(query: LogPartQuery) -> bytes:
        with opened(query.log, find) as log:
            return os.pread(log.descriptor, PART_BYTES, query.from_byte)

    return read


def open_reader(_context: SourceContext) -> Reader[LogQuery, LogText]:
    return LogTail().read


def display_line(line: bytes, is_finished: bool = True) -> str:
    """Returns a log line as it should be shown, with its colours and no other escape sequence.

    A progress bar is reduced to its last state.
    """
    earlier, _, shown = line.rstrip(b"\r").rpartition(b"\r")
    before = earlier.rstrip(b"\r").rpartition(b"\r")[2]
    # A bar's states are equally long, so a shorter one at the file's end is still being written.
    if not is_finished and not line.endswith(b"\r") and _width(shown) < _width(before):
        shown = before
    text = shown[:LONGEST_LINE].decode(errors="replace")
    if len(shown) > LONGEST_LINE:
        text += "…"
    return with_only_colours(text)


def _width(state: bytes) -> int:
    return len(state.decode(errors="replace"))


class LogTail:
    def __init__(self) -> None:
        self._search = lru_cache(maxsize=1)(search)  # a failed search raises, so it is retried
        self._last: tuple[object, LogText] | None = None
        self._unbroken: dict[int, range] = {}  # by inode
        self._matches: dict[TextSearch, int | None] = {}

    def read(self, query: LogQuery) -> LogText:
        with opened(query, self._search) as log:
            return self._read(log, query)

    def _read(self, log: OpenLog, query: LogQuery) -> LogText:
        descriptor, status, found_at = log
        size = status.st_size
        version = (
            query,
            status.st_ino,
            size,
            status.st_mtime_ns,
            os.pread(descriptor, 64, max(0, size - 64)),
        )
        if self._last and self._last[0] == version:
            return self._last[1]
        has_grown = self._last is not None and size > self._last[1].size_bytes
        file = LogFile(
            descriptor, size, self._unbroken.get(status.st_ino, range(0)) if has_grown else range(0)
        )
        if query.find and query.find not in self._matches:
            self._matches[query.find] = file.find(query.find)
        match = self._matches[query.find] if query.find else None
        around = query.around_byte if match is None else match
        end = size if around is None else file.line_end(around + query.window_bytes // 2)
        is_finished = os.pread(descriptor, 1, max(0, end - 1)) == b"\n"
        lines: list[str] = []
        starts = array("q", [end])
        bytes_left = query.window_bytes
        for start, line in file.lines_before(end):
            lines.append(display_line(line, is_finished or bool(lines)))
            starts.append(start)
            bytes_left -= min(len(line), LONGEST_LINE) + 1
            if bytes_left <= 0 or end - start >= LONGEST_SCAN_BYTES:
                break
        self._unbroken = {status.st_ino: file.unbroken}
        self._last = version, LogText(tuple(reversed(lines)), starts[::-1], size, found_at, match)
        return self._last[1]
