"""Helpers for text: cleaning, decoding and wording.

Outside text is cleaned once, where it enters, so that it can never control a terminal.
"""

import unicodedata
from collections.abc import Iterable


class _Cleaned(str):
    """Printable text that remembers what it was made from."""

    original: str


def clean(text: str) -> str:
    """Replaces every character that is not printable with one that is."""
    if text.isprintable():
        return text
    cleaned = _Cleaned("".join(char if char.isprintable() else _stand_in(char) for char in text))
    cleaned.original = text
    return cleaned


def original(text: str) -> str:
    """Returns the text as it was before `clean`. Use it to open files, never for display."""
    return text.original if isinstance(text, _Cleaned) else text


def _stand_in(char: str) -> str:
    if char == "\n":
        return "↵"
    return " " if char == "\t" or unicodedata.category(char) == "Zs" else "�"


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def capitalised(text: str) -> str:
    """Returns the text with a capital first letter. Unlike str.capitalize, it keeps 'GPU'."""
    return text[:1].upper() + text[1:]


def suggest(word: str, choices: Iterable[str], likeness: float = 0.5) -> str:
    """Returns a 'did you mean' ending for an error message, or '' if no choice is close."""
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=likeness)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def decode(data: bytes) -> str:
    """Decodes a file saved as UTF-8, UTF-16 or Windows-1252, and normalises its line ends."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
