"""Follows the end of a log file, however large it is."""

import os
import re
import stat
from collections import deque
from functools import lru_cache

from gpuview.model.log import COLOUR, LogQuery, LogText
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.sources.context import SourceContext
from gpuview.sources.log_search import search

LONGEST_LINE = 8192

_OTHER_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)


def open_reader(_context: SourceContext) -> Reader[LogQuery, LogText]:
    return LogTail().read


def display_line(line: bytes) -> str:
    """A progress bar's last state, with its colours and no other escape sequence."""
    shown = line.rstrip(b"\r").rpartition(b"\r")[2]
    text = shown[:LONGEST_LINE].decode(errors="replace")
    if len(shown) > LONGEST_LINE:
        text += "…"
    if text.isprintable():
        return text
    return "".join(
        piece if at % 2 else clean(_OTHER_ESCAPE.sub("", piece).expandtabs())
        for at, piece in enumerate(COLOUR.split(text))
    )


class LogTail:
    def __init__(self) -> None:
        self._search = lru_cache(maxsize=1)(search)  # a failed search raises, so it is retried
        self._following: object = None
        self._last: LogText | None = None
        self._lines: deque[tuple[int, str]] = deque()  # finished lines, by where they start
        self._position = 0  # where the unfinished line starts
        self._dropped = 0
        self._last_bytes = b""  # the bytes before the position, to notice a file that was rewritten

    def read(self, query: LogQuery) -> LogText:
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
                found = self._search(os.path.dirname(path), query.search_for)
            # Without O_NONBLOCK, opening a named pipe waits for a writer.
            descriptor = os.open(found or path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                return self._read(descriptor, query, found and clean(found))
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            fix = "It may not be written yet, have been moved, or lie on the node's own disk."
            raise SourceError("no such file", fix) from None
        except PermissionError:
            raise SourceError("you may not read this file") from None
        except OSError as error:
            raise SourceError(f"cannot be read: {error.strerror}") from None

    def _read(self, descriptor: int, query: LogQuery, found_at: str | None) -> LogText:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("not a regular file")
        size, following = status.st_size, (query, status.st_dev, status.st_ino)
        oldest = max(0, size - query.window_bytes)
        last_bytes = os.pread(
            descriptor, len(self._last_bytes), self._position - len(self._last_bytes)
        )
        if following != self._following or last_bytes != self._last_bytes:
            self._following, self._dropped = following, 0
            self._restart(oldest)
        elif self._last and size == self._last.size_bytes:
            return self._last
        elif self._position < oldest:
            self._dropped += len(self._lines)
            self._restart(oldest)

        *finished, rest = os.pread(descriptor, max(0, size - self._position), self._position).split(
            b"\n"
        )
        for line in finished:
            self._lines.append((self._position, display_line(line)))
            self._position += len(line) + 1
        # The line at the very edge of the window has lost its beginning.
        while oldest and self._lines and self._lines[0][0] <= oldest:
            self._lines.popleft()
            self._dropped += 1
        length = min(64, self._position)
        self._last_bytes = os.pread(descriptor, length, self._position - length)
        lines = [text for _, text in self._lines]
        if rest:
            lines.append(display_line(rest))
        self._last = LogText(tuple(lines), self._dropped, size, oldest, found_at)
        return self._last

    def _restart(self, position: int) -> None:
        self._lines.clear()
        self._position = position
