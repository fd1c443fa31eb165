"""The palette: one colour for each tone, on dark and on light backgrounds."""

from functools import cache

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from gpuview.text.plain_ascii import SYMBOLS

# Utilisation runs from blue to teal, which stays ordered under every common colour blindness.
# Amber and red mean trouble and nothing else.
_TONES = {
    "bold": ("bold", "bold"),
    "dim": ("#8590a3", "#687080"),
    "stale": ("#6a7385", "#9097a3"),
    "track": ("#3a4254", "#c9ced8"),
    "head": ("bold #a5b0c5", "bold #444c5c"),
    "accent": ("bold #7fb4ff", "bold #1257c4"),
    "good": ("#8fd67a", "#1e7d2c"),
    "warn": ("#f2b95a", "#9c5d00"),
    "bad": ("#ff7a7a", "#c42222"),
    "mine": ("bold #d9a2ff", "bold #8230c2"),
    "ramp0": ("#6a7385", "#9097a3"),
    "ramp1": ("#6f83e0", "#7f8fe0"),
    "ramp2": ("#529fea", "#3a7fd5"),
    "ramp3": ("#3cc3e0", "#0b7f9e"),
    "ramp4": ("#47d1bb", "#00695f"),
    "cat0": ("#529fea", "#2a6fc9"),
    "cat1": ("#47d1bb", "#00897b"),
    "cat2": ("#b49cf5", "#7a4fd6"),
    "cat3": ("#c9d1e0", "#59627a"),
    "cat4": ("#3d6bb3", "#8fb6ee"),
    "cat5": ("#2f9c8c", "#7fcfc4"),
    "cursor": ("on #30353f", "on #dbe5f7"),
    "bar": ("on #1f2229", "on #e9eaec"),
    "active": ("bold #11151c on #7fb4ff", "bold #ffffff on #1257c4"),
    "badge": ("bold #11151c on #f2b95a", "bold #ffffff on #9c5d00"),
}
_TONES |= {
    f"on-{tone}": (f"on {dark}", f"on {light}")
    for tone, (dark, light) in _TONES.items()
    if tone.startswith("cat")
}
_WITHOUT_COLOUR = {
    "cursor": "reverse", "active": "reverse", "badge": "reverse", "dim": "dim", "stale": "dim",
    "head": "bold", "accent": "bold", "mine": "bold", "bold": "bold", "bad": "bold",
}  # fmt: skip


def _footer_colours(key: str, description: str) -> dict[str, str]:
    return {"footer-key-foreground": key, "footer-description-foreground": description}


DARK = Theme(
    "gpuview-dark", primary="#7fb4ff", warning="#f2b95a", error="#ff7a7a", success="#8fd67a",
    foreground="#d8dee9", background="#11151c", surface="#1f2229", panel="#30353f",
    variables=_footer_colours(key="#7fb4ff", description="#8590a3"),
)  # fmt: skip
LIGHT = Theme(
    "gpuview-light", primary="#1257c4", warning="#9c5d00", error="#c42222", success="#1e7d2c",
    foreground="#1c212b", background="#ffffff", surface="#e9eaec", panel="#dbe5f7", dark=False,
    variables=_footer_colours(key="#1257c4", description="#687080"),
)  # fmt: skip


@cache
def style(tones: str, base: Style, dark: bool, colour: bool) -> Style:
    """Later tones win."""
    for tone in tones.split():
        on_dark, on_light = _TONES[tone]
        definition = on_dark if dark else on_light
        base += Style.parse(definition if colour else _WITHOUT_COLOUR.get(tone, "none"))
    return base


class AsciiFilter(LineFilter):
    """The last step before the terminal, so it covers Textual's own borders too."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            each if each.text.isascii() else each._replace(text=_ascii(each.text))
            for each in segments
        ]


def _ascii(text: str) -> str:
    return "".join(c if c.isascii() else "?" * cell_len(c) for c in text.translate(SYMBOLS))
