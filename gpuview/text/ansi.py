"""Colours a report's line for a terminal."""

from functools import cache

from rich.color import ColorSystem
from rich.style import Style

from gpuview.text.cells import Cell
from gpuview.text.palette import TONES


def coloured(line: Cell) -> str:
    styled = ((text, _style_of(tones)) for text, tones in line)
    return "".join(style.render(text, color_system=ColorSystem.EIGHT_BIT) for text, style in styled)


@cache
def _style_of(tones: str) -> Style:
    """Returns the tones' styles as one, in which the later ones win."""
    return sum((Style.parse(TONES[tone].printed) for tone in tones.split()), Style())
