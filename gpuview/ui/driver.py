"""Textual's terminal driver, sending fewer bytes. That matters over a slow ssh link."""

import re
from functools import lru_cache

from textual.drivers.linux_driver import LinuxDriver

_STYLE = re.compile(r"(\x1b\[0m)?\x1b\[([\d;]+)m")  # with the reset that comes just before it
_FOREGROUND = re.compile(r"((?:\d;)*)(38;(?:5|2;\d+;\d+);\d+)(.*)")


class ThriftyDriver(LinuxDriver):
    def write(self, data: str) -> None:
        super().write(with_short_styles(data))


def with_short_styles(output: str) -> str:
    """Sets only the text's colour wherever nothing else changes from one segment to the next.

    Textual resets the style after each segment, and then sends the next one's whole.
    """
    before = None

    def shortened(match: re.Match[str]) -> str:
        nonlocal before
        foreground, rest = _split(match[2])
        is_only_change = match[1] and foreground and rest == before
        before = rest
        return f"\x1b[{foreground}m" if is_only_change else match[0]

    return _STYLE.sub(shortened, output)


@lru_cache(maxsize=1024)
def _split(codes: str) -> tuple[str | None, str | None]:
    """Returns a style's foreground colour and its other codes, or two Nones if it has no colour."""
    match = _FOREGROUND.fullmatch(codes)
    return (match[2], match[1] + match[3]) if match else (None, None)
