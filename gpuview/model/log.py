"""The end of a job's output file."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.units import MIB

FIRST_WINDOW, LARGEST_WINDOW = MIB, 32 * MIB
COLOUR = re.compile(r"(\x1b\[[0-9;]{0,40}m)")


class LogSearch(NamedTuple):
    """For finding a log whose path is only a guess."""

    ids: tuple[str, ...]
    start: float
    end: float


class LogQuery(NamedTuple):
    path: str
    name_in_folder: str = ""  # Grid Engine writes this file where the path is a folder
    window_bytes: int = FIRST_WINDOW
    search_for: LogSearch | None = None


@dataclass(frozen=True, eq=False, repr=False)
class LogText:
    """The lines that have been read."""

    lines: tuple[str, ...]  # printable, but for colour sequences
    first_number: int  # of lines[0]; a line keeps its number while the window moves
    size_bytes: int
    start_byte: int  # 0 when the whole file is here
    found_at: str | None = None  # where that is not the path that was asked for


def without_colours(line: str) -> str:
    return COLOUR.sub("", line)
