"""Outside text is cleaned once, where it enters, so that it can never steer a terminal."""

import unicodedata
from collections.abc import Iterable


class _Cleaned(str):
    """Printable text that remembers what it was made from."""

    original: str


def clean(text: str) -> str:
    """Replace every character that is not printable with one that is."""
    if text.isprintable():
        return text
    cleaned = _Cleaned("".join(char if char.isprintable() else _stand_in(char) for char in text))
    cleaned.original = text
    return cleaned


def original(text: str) -> str:
    """What `clean` was given. For opening files, never for showing."""
    return text.original if isinstance(text, _Cleaned) else text


def _stand_in(char: str) -> str:
    if char == "\n":
        return "↵"
    return " " if char == "\t" or unicodedata.category(char) == "Zs" else "�"


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def capitalised(text: str) -> str:
    """Unlike str.capitalize, it leaves 'GPU' as it is."""
    return text[:1].upper() + text[1:]


def suggest(word: str, choices: Iterable[str], likeness: float = 0.5) -> str:
    """The end of an error message that names the nearest valid word, if one is near."""
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=likeness)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def decode(data: bytes) -> str:
    """A file as editors really save it: in any usual encoding, with any line ends."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
