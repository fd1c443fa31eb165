"""Colours a line for a terminal. Importing rich for this would slow every report down."""

from collections.abc import Iterator
from functools import cache

from gpuview.text.cells import Cell
from gpuview.text.palette import TONES

_CODES = {
    "bold": "1", "dim": "2", "reverse": "7",
    "red": "31", "green": "32", "yellow": "33", "blue": "34", "magenta": "35", "cyan": "36",
}  # fmt: skip
_FOREGROUND, _BACKGROUND = "38;5", "48;5"
_CUBE_START, _CUBE_LEVELS = 16, (0x00, 0x5F, 0x87, 0xAF, 0xD7, 0xFF)  # of the 256 colours


def coloured(line: Cell) -> str:
    return "".join(
        f"\x1b[{codes}m{text}\x1b[0m" if text and (codes := _codes_of(tones)) else text
        for text, tones in line
    )


@cache
def _codes_of(tones: str) -> str:
    """Later tones win, as a terminal applies the codes in order."""
    return ";".join(code for tone in tones.split() for code in _codes(TONES[tone].printed))


def _codes(style: str) -> Iterator[str]:
    layer = _FOREGROUND
    for word in style.split():
        if word == "on":
            layer = _BACKGROUND
        elif word.startswith("#"):
            red, green, blue = map(_CUBE_LEVELS.index, bytes.fromhex(word[1:]))
            yield f"{layer};{_CUBE_START + 36 * red + 6 * green + blue}"
        elif word != "none":
            yield _CODES[word]
