"""A report as text: fitted and coloured on a terminal, whole and plain in a pipe."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator

from gpuview.text import plain_ascii
from gpuview.text.ansi import coloured
from gpuview.text.cells import Cell, plain


def terminal_width() -> int | None:
    """Returns the width of the terminal, or None in a pipe unless COLUMNS is set.

    A program that shows a pipe's output, as watch does, tells its width in COLUMNS.
    """
    columns = os.environ.get("COLUMNS", "")
    is_told = columns.isdecimal() and columns.strip("0")
    return shutil.get_terminal_size().columns if is_told or sys.stdout.isatty() else None


def wants_colour(choice: str) -> bool:
    """Returns whether to print in colour, given the value of --color and the environment."""
    if choice != "auto":
        return choice == "always"
    if os.environ.get("NO_COLOR"):
        return False
    is_forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
    return is_forced or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def as_text(lines: Iterable[Cell], charset: str, colour: bool = False) -> Iterator[str]:
    """Yields the text line by line, since a long report's whole text would take much memory."""
    draw, is_ascii = coloured if colour else plain, plain_ascii.is_wanted(charset)
    for line in lines:
        text = f"{draw(line).rstrip()}\n"
        yield text.translate(plain_ascii.SYMBOLS) if is_ascii else text
