"""Styled text that needs no terminal. A tone names a meaning; the UI gives it a colour."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, takewhile
from operator import itemgetter

from rich.cells import cell_len, chop_cells, set_cell_size

Segment = tuple[str, str]  # text, and its tones with spaces between
Cell = tuple[Segment, ...]

DASH = "-"
UNKNOWN: Cell = ((DASH, "dim"),)


def cell(text: str, tone: str = "") -> Cell:
    return ((text, tone),)


def join(cells: Iterable[Cell], separator: str = " · ") -> Cell:
    spans: list[Segment] = []
    for part in filter(plain, cells):
        spans += [(separator, "dim"), *part] if spans else part
    return tuple(spans)


def whole_items(items: Iterable[Cell], width: int, separator: str = " · ") -> Cell:
    """Joins as many of the first items as fit, and cuts none."""
    kept: list[Cell] = []
    for item in items:
        if width_of(join([*kept, item], separator)) > width:
            break
        kept.append(item)
    return join(kept, separator)


def plain(spans: Cell) -> str:
    return spans[0][0] if len(spans) == 1 else "".join([text for text, _ in spans])


def toned(spans: Cell, tone: str) -> Cell:
    return tuple((text, f"{own} {tone}") for text, own in spans)


def dimmed(spans: Cell) -> Cell:
    """Returns the text styled as out of date, without its own foreground and fill colours."""
    return cell(plain(spans), "stale")


def backed(spans: Cell, tone: str) -> Cell:
    """Adds a tone beneath the text's own, so that a segment with its own fill keeps that fill."""
    return tuple((text, f"{tone} {own}") for text, own in spans)


def merged(spans: Iterable[Segment]) -> Cell:
    """Merges neighbouring segments that have the same tone."""
    runs = groupby(spans, key=itemgetter(1))
    return tuple(("".join(map(itemgetter(0), run)), tone) for tone, run in runs)


def width_of(spans: Cell) -> int:
    text = plain(spans)
    return len(text) if text.isascii() else cell_len(text)


def changed_width(old: Cell, new: Cell) -> int:
    """Returns the width from the left edge to the end of the last segment that has changed."""
    pairs = zip(reversed(old), reversed(new), strict=False)
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    before, after = (width_of(line[: len(line) - same]) for line in (old, new))
    return after if before == after else max(width_of(old), width_of(new))


@lru_cache(maxsize=2048)  # most cells are as they were a second ago
def fit(spans: Cell, width: int, right: bool = False) -> Cell:
    """Pads the text to the width, or cuts it to the width with an ellipsis."""
    spare = width - width_of(spans)
    if spare >= 0:
        padding = ((" " * spare, ""),) if spare else ()
        return padding + spans if right else spans + padding
    if width <= 0:
        return ()
    kept = []
    room = _cut_at(plain(spans), width)
    for text, tone in spans:
        if cell_len(text) > room:
            kept.append((set_cell_size(text, room) + "…", tone))
            return fit(tuple(kept), width, right)
        kept.append((text, tone))
        room -= cell_len(text)
    return tuple(kept)


def _cut_at(text: str, width: int) -> int:
    """Returns the column for the ellipsis: between words, unless that wastes half the width."""
    edge = max(width - 1, 0)
    if set_cell_size(text, width).endswith(" "):
        return edge
    last_word_at = cell_len(re.sub(r"\S+$", "", set_cell_size(text, edge)))
    return last_word_at if last_word_at >= width / 2 else edge


def without_middle(spans: Cell, width: int) -> Cell:
    """Shortens a name by cutting out its middle, since the names in a sweep differ at the end."""
    if width_of(spans) <= width or width < 3:
        return spans
    characters = [(character, tone) for text, tone in spans for character in text]

    def within(listed: Iterable[Segment], room: int) -> list[Segment]:
        kept = []
        for each in listed:
            if (room := room - cell_len(each[0])) < 0:
                break
            kept.append(each)
        return kept

    head = within(characters, (width - 1) // 2)
    tail = within(reversed(characters), width // 2)
    return merged([*head, ("…", "dim"), *reversed(tail)])


@lru_cache(maxsize=512)
def fit_name(name: Cell, width: int) -> Cell:
    return fit(without_middle(name, width), width)


def spread(left: Cell, right: Cell, width: int) -> Cell:
    """Returns a line with one text at each end. If room is short, the right one is cut."""
    room = width - width_of(left) - 2
    if room < 4:
        return fit(left, width)
    return (*left, ("  ", ""), *fit(right, room, right=True))


def wrap(spans: Cell, width: int) -> list[Cell]:
    width = max(width, 2)
    lines: list[Cell] = [()]
    for text, tone in spans:
        for word in re.findall(r"\S+ *| +", text):
            for piece in chop_cells(word, width):
                if width_of(lines[-1]) + cell_len(piece.rstrip()) > width and piece.strip():
                    lines.append(())
                # Drop trailing blanks past the edge, or `fit` would cut the line's last word.
                kept = min(cell_len(piece), width - width_of(lines[-1]))
                lines[-1] += ((set_cell_size(piece, kept), tone),)
    return lines


def wrap_within(spans: Cell, width: int, most_lines: int) -> list[Cell]:
    """Wraps the text to at most `most_lines` lines, and cuts the rest with an ellipsis."""
    lines = wrap(spans, width)
    if len(lines) <= most_lines:
        return lines
    return [*lines[: most_lines - 1], fit(sum(lines[most_lines - 1 : most_lines + 1], ()), width)]


def legend(entries: Iterable[tuple[Cell, str]]) -> Cell:
    return join(
        (symbol + cell(meaning and f" {meaning}", "dim") for symbol, meaning in entries), "  "
    )
