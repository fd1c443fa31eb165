"""The app's dark and light themes, and the style of a tone in them."""

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from gpuview.text.palette import TONES
from gpuview.text.plain_ascii import SYMBOLS


def _footer_colours(key: str, description: str) -> dict[str, str]:
    return {"footer-key-foreground": key, "footer-description-foreground": description}


DARK = Theme(
    "gpuview-dark", primary="#7fb4ff", warning="#ffaf00", error="#ff7a7a", success="#8fd67a",
    foreground="#d8dee9", background="#11151c", surface="#1f2229", panel="#30353f",
    variables=_footer_colours(key="#7fb4ff", description="#8590a3"),
)  # fmt: skip
LIGHT = Theme(
    "gpuview-light", primary="#1257c4", warning="#9c5d00", error="#c42222", success="#1e7d2c",
    foreground="#1c212b", background="#ffffff", surface="#e9eaec", panel="#dbe5f7", dark=False,
    variables=_footer_colours(key="#1257c4", description="#687080"),
)  # fmt: skip


def style(tones: str, base: Style, dark: bool, colour: bool) -> Style:
    """Returns `base` with the styles of the space-separated tones added. Later tones win."""
    for tone in tones.split():
        look = TONES[tone]
        coloured = look.dark if dark else look.light
        base += Style.parse(coloured if colour else look.without_colour)
    return base


class AsciiFilter(LineFilter):
    """Replaces non-ASCII characters.

    It is the last step before the terminal, so it covers Textual's own borders too.
    """

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            each if each.text.isascii() else each._replace(text=_ascii(each.text))
            for each in segments
        ]


def _ascii(text: str) -> str:
    return "".join(c if c.isascii() else "?" * cell_len(c) for c in text.translate(SYMBOLS))
