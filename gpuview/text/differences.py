"""Where two lines differ, so that only that need be sent to the terminal."""

from collections.abc import Iterator
from itertools import compress, count, repeat
from operator import ne

from gpuview.text.cells import Cell, plain, width_of

LEAST_GAP = 8  # skipping fewer cells costs more bytes than sending them


def _cells(line: Cell, width: int) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    for text, tone in line:
        found += zip(text, repeat(tone))
    return found + [(" ", "")] * (width - len(found))


def differences(old: Cell, new: Cell) -> Iterator[tuple[int, int]]:
    """The start and end of each run of cells. A line with wide characters differs as a whole."""
    widths = width_of(old), width_of(new)
    if widths != (len(plain(old)), len(plain(new))):
        yield 0, max(widths)
        return
    start = end = None
    for at in compress(count(), map(ne, _cells(old, max(widths)), _cells(new, max(widths)))):
        if start is not None and end is not None and at - end >= LEAST_GAP:
            yield start, end
            start = None
        start, end = at if start is None else start, at + 1
    if start is not None and end is not None:
        yield start, end
