"""A window on a job's output file."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.text import clean
from gpuview.model.units import KIB, MINUTE

NO_SUCH_FILE = "no such file"
CLOCK_SLACK_S = 5 * MINUTE  # for an epilog, and a file server's clock

COLOUR = re.compile(r"(\x1b\[[0-9;]{0,40}m)")
_OTHER_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)


class LogSearch(NamedTuple):
    """For finding a log whose path is only a guess."""

    ids: tuple[str, ...]
    start: float
    end: float
    is_stderr: bool = False


class TextSearch(NamedTuple):
    """Through the whole file, wrapping at its ends."""

    word: str
    from_byte: int
    step: int  # -1 searches backwards


class LogQuery(NamedTuple):
    path: str
    name_in_folder: str = ""  # Grid Engine writes this file where the path is a folder
    window_bytes: int = 256 * KIB
    search_for: LogSearch | None = None
    around_byte: int | None = None  # None: the end, as it grows
    find: TextSearch | None = None  # if it is found, the window lies around that


class LogPartQuery(NamedTuple):
    """For the next bytes of a log, as they are."""

    log: LogQuery
    from_byte: int


@dataclass(frozen=True)
class LogText:
    """The lines in the window."""

    lines: tuple[str, ...]  # printable, but for colour sequences
    starts: Sequence[int]  # the byte at which each begins, and then the window's end
    size_bytes: int
    found_at: str | None = None  # where that is not the path that was asked for
    match_byte: int | None = None

    @property
    def is_whole(self) -> bool:
        return not self.starts[0] and self.reaches_end

    @property
    def reaches_end(self) -> bool:
        return self.starts[-1] >= self.size_bytes

    def line_at(self, byte: int) -> int:
        """The nearest, if that byte lies outside the window."""
        return max(0, min(bisect_right(self.starts, byte), len(self.lines)) - 1)


def without_colours(line: str) -> str:
    return COLOUR.sub("", line)


def without_escapes(line: str) -> str:
    return _OTHER_ESCAPE.sub("", line).expandtabs()


def with_only_colours(line: str) -> str:
    """Printable, but for its colour sequences."""
    if line.isprintable():
        return line
    pieces = enumerate(COLOUR.split(line))
    return "".join(piece if at % 2 else clean(without_escapes(piece)) for at, piece in pieces)
