"""A report as text: fitted and coloured on a terminal, whole and plain in a pipe."""

import os
import shutil
import sys
from collections.abc import Iterable
from functools import cache

from gpuview.tables.layout import UNLIMITED
from gpuview.text import plain_ascii
from gpuview.text.cells import Cell, plain

_SGR = {
    "bold": "1", "head": "1", "dim": "2", "track": "2", "good": "32", "warn": "33", "bad": "31",
    "mine": "1;35", "accent": "36", "ramp0": "2", "ramp1": "34", "ramp2": "34", "ramp3": "36",
    "ramp4": "36",
}  # fmt: skip


def terminal_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else UNLIMITED


def as_text(lines: Iterable[Cell], charset: str) -> str:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    draw = _coloured if coloured and os.environ.get("TERM") != "dumb" else plain
    text = "".join(f"{draw(line).rstrip()}\n" for line in lines)
    return text.translate(plain_ascii.SYMBOLS) if plain_ascii.is_wanted(charset) else text


def _coloured(line: Cell) -> str:
    return "".join(
        f"\x1b[{_codes(tones)}m{text}\x1b[0m" if _codes(tones) and text.strip() else text
        for text, tones in line
    )


@cache
def _codes(tones: str) -> str:
    return ";".join(_SGR[tone] for tone in tones.split() if tone in _SGR)
