"""Queries for a window of a job's log file, the text in it, and the removal of escape codes."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.text import clean
from gpuview.model.units import KIB, MINUTE

NO_SUCH_FILE = "no such file"
OTHER_STREAM = "another log"
CLOCK_SLACK_S = 5 * MINUTE  # for an epilog, and a file server's clock

COLOUR = re.compile(r"(\x1b\[[0-9;]{0,40}m)")
_LOG_NAME = re.compile(r"(?i)([._/-](std)?(out|err)|(?<![a-z])logs?(?![a-z])[^/]{0,80})$")
_OTHER_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)


class LogSearch(NamedTuple):
    """The job ids and times by which to find a log whose path is only a guess."""

    ids: tuple[str, ...]
    start: float
    end: float
    is_stderr: bool = False


class OtherLogs(NamedTuple):
    """Glob patterns for further files that a run may have written, and the time of that run."""

    patterns: tuple[str, ...]
    start: float
    end: float


class TextSearch(NamedTuple):
    """A search for a word through the whole file, which wraps around at its ends."""

    word: str
    from_byte: int
    step: int  # -1 searches backwards


class LogQuery(NamedTuple):
    path: str
    name_in_folder: str = ""  # Grid Engine writes this file where the path is a folder
    window_bytes: int = 256 * KIB
    search_for: LogSearch | None = None
    around_byte: int | None = None  # None follows the end of the file as it grows
    find: TextSearch | None = None  # if there is a match, the window is placed around it


class LogPartQuery(NamedTuple):
    """A query for a log's raw bytes, from `from_byte` on."""

    log: LogQuery
    from_byte: int


@dataclass(frozen=True)
class LogText:
    """The lines in one window of a log file."""

    lines: tuple[str, ...]  # printable, but for colour sequences
    starts: Sequence[int]  # the byte at which each begins, and then the window's end
    size_bytes: int
    found_at: str | None = None  # the file's real path, if it differs from the one asked for
    match_byte: int | None = None

    @property
    def is_whole(self) -> bool:
        return not self.starts[0] and self.reaches_end

    @property
    def reaches_end(self) -> bool:
        return self.starts[-1] >= self.size_bytes

    def line_at(self, byte: int) -> int:
        """Returns the index of the line at this byte, or of the nearest line in the window."""
        return max(0, min(bisect_right(self.starts, byte), len(self.lines)) - 1)


def is_named_like_a_log(path: str) -> bool:
    return bool(_LOG_NAME.search(path))


def without_colours(line: str) -> str:
    return COLOUR.sub("", line)


def without_escapes(line: str) -> str:
    return _OTHER_ESCAPE.sub("", line).expandtabs()


def with_only_colours(line: str) -> str:
    """Returns the line as printable text, but keeps its colour sequences."""
    if line.isprintable():
        return line
    pieces = enumerate(COLOUR.split(line))
    return "".join(piece if at % 2 else clean(without_escapes(piece)) for at, piece in pieces)
