"""Expands and compresses host lists ('gpu[01-04,07],cpu1') and number lists ('0-2,5')."""

import re
from collections.abc import Iterable
from itertools import groupby, product
from math import prod

MAX_HOSTS = 200_000

_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,17}))?)?")
_NUMBERED = re.compile(r"(.*?)(\d{0,18})")


def split_list(text: str) -> list[str]:
    """Splits the text at the commas that stand outside brackets and parentheses."""
    return re.findall(r"(?:\[[^\[\]]*\]|\([^()]*\)|[^,])+", text)


def ranges(text: str) -> list[range]:
    """Parses a list such as '0-2,5,7-19:2' into ranges, without expanding them."""
    found = []
    for part in text.split(","):
        if not (match := _RANGE.fullmatch(part)) or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"'{part}' is not a number or a range such as 4-7")
        found.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return found


def expand(text: str) -> tuple[str, ...]:
    hosts: list[str] = []
    for pattern in split_list(text):
        pieces = re.split(r"\[([^\[\]]*)\]", pattern)  # literal, ranges, literal, ...
        if any("[" in literal or "]" in literal for literal in pieces[::2]):
            raise ValueError(f"'{pattern}' has a bracket with no partner")
        if len(hosts) + prod(sum(map(len, ranges(part))) for part in pieces[1::2]) > MAX_HOSTS:
            raise ValueError(f"the host list names more than {MAX_HOSTS:,} hosts")
        choices = [_padded(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        hosts.extend(map("".join, product(*choices)))
    return tuple(hosts)


def _padded(text: str) -> list[str]:
    widths = (len(part.partition("-")[0]) for part in text.split(","))
    spans = zip(ranges(text), widths, strict=True)
    return [str(number).zfill(width) for span, width in spans for number in span]


def compress(hosts: Iterable[str]) -> str:
    """Returns the hosts as a host list, in their given order. It is the inverse of `expand`."""
    split = [match.groups() for host in hosts if (match := _NUMBERED.fullmatch(host))]
    patterns = []
    for (stem, numbered), group in groupby(split, key=lambda host: (host[0], bool(host[1]))):
        numbers = [number for _, number in group]
        if numbered and len(numbers) > 1:
            patterns.append(f"{stem}[{compress_numbers(numbers)}]")
        else:
            patterns += [stem + number for number in numbers]
    return ",".join(patterns)


def compress_numbers(numbers: Iterable[int | str]) -> str:
    runs: list[list[str]] = []
    for number in map(str, numbers):
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def node_key(host: str) -> str:
    """Returns a node's name without port or domain and in lower case, so that sources agree."""
    return short_name(re.sub(r":\d+$", "", host)).lower()


def short_name(host: str) -> str:
    """Returns a host's name without its domain. An IP address stays whole."""
    return host if host.replace(".", "").isdigit() else host.partition(".")[0]
