"""The look of each tone, as style strings for the rich library.

Amber and red mean trouble and nothing else, and only trouble is bright.
"""

from typing import NamedTuple


class Look(NamedTuple):
    dark: str
    light: str
    # A report cannot know the terminal's background, so its text takes the terminal's own colours.
    # Any other colour must be one of the 256.
    printed: str = "none"
    without_colour: str = "none"


def _metric(
    tone: str, dark: tuple[str, str], light: tuple[str, str], printed: str
) -> dict[str, Look]:
    """Returns a metric's two tones: one for figures and bars, and a calmer one for graph areas."""
    return {
        tone: Look(dark[0], light[0], printed),
        f"{tone}-area": Look(dark[1], light[1], printed),
    }


# Neighbours differ in lightness as well as in hue, so they hold under colour blindness.
_CATEGORIES = {
    "cat0": Look("#3f7fd0", "#1f5fbf"),
    "cat1": Look("#7fcfb0", "#35b394"),
    "cat2": Look("#9a5cc0", "#6a2c91"),
    "cat3": Look("#dfa0d0", "#d97fc0"),
    "cat4": Look("#55913c", "#35701a"),
    "cat5": Look("#a5adbd", "#a3abb9"),  # grey, since the last layer of a chart is "the others"
}

TONES = {
    "bold": Look("bold", "bold", "bold", "bold"),
    "dim": Look("#8590a3", "#687080", "dim", "dim"),
    "stale": Look("#6a7385", "#9097a3", "dim", "dim"),
    "empty": Look("#515a6b", "#b4bac4", "dim", "dim strike"),  # a view with nothing to show here
    "track": Look("#3a4254", "#c9ced8", "dim"),
    "head": Look("bold #a5b0c5", "bold #444c5c", "bold", "bold"),
    "accent": Look("bold #7fb4ff", "bold #1257c4", "cyan", "bold"),
    "good": Look("#82bf72", "#1e7d2c", "green"),
    "mine": Look("bold #c9a0e8", "bold #8230c2", "bold magenta", "bold"),
    **_metric("warn", ("#ffaf00", "#d99400"), ("#9c5d00", "#f0a828"), "yellow"),
    **_metric("util", ("#3aa99f", "#27736f"), ("#00796f", "#7fc2ba"), "cyan"),
    **_metric("memory", ("#7488dc", "#47549a"), ("#4257c2", "#a3afe8"), "blue"),
    **_metric("power", ("#93ad62", "#5a6e3c"), ("#5a7a1a", "#b0c783"), "green"),
    **_metric("temperature", ("#ad84b8", "#6b5078"), ("#8f4a9e", "#cda6d6"), "magenta"),
    **_metric("cpu", ("#7fa6c4", "#486680"), ("#3d6f96", "#9ebdd6"), "blue"),
    "bad": Look("#ff7a7a", "#c42222", "red", "bold"),
    "bad-area": Look("#c94a50", "#e87777", "red"),
    "low": Look("#b5b58a", "#857a2e", "#afaf87"),
    # The less a held GPU is used, the more it stands out. Lightness alone orders these, so they
    # hold under colour blindness.
    "heat4": Look("#008787", "#87bfba", "#008787"),
    "heat3": Look("#3f9f9f", "#5fafaf", "#00afaf"),
    "heat2": Look("#87c7c7", "#2f8f8f", "#5fd7d7"),
    "heat1": Look("#d7d787", "#7a6f1f", "#d7d787"),
    "held": Look("#5f5f87", "#b3b3de", "#5f5f87"),
    "warn-badge": Look(
        "bold #000000 on #ffaf00", "bold #000000 on #ffaf00", "#000000 on #ffaf00", "reverse"
    ),
    "bad-badge": Look(
        "bold #ffffff on #d70000", "bold #ffffff on #d70000", "#ffffff on #d70000", "reverse"
    ),
    "warn-row": Look("on #2e2510", "on #fff1d1"),
    "bad-row": Look("on #36171b", "on #ffe3e3"),
    "cursor": Look("on #30353f", "on #dbe5f7", without_colour="reverse"),
    "bar": Look("on #1f2229", "on #e9eaec"),
    "active": Look("bold #11151c on #7fb4ff", "bold #ffffff on #1257c4", "reverse", "reverse"),
    "label": Look("bold #11151c on #a5b0c5", "bold #ffffff on #59627a", "reverse", "reverse"),
    **_CATEGORIES,
    **{
        f"on-{tone}": Look(f"on {look.dark}", f"on {look.light}")
        for tone, look in _CATEGORIES.items()
    },
}
