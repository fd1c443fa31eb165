"""Sorts a block's lines by their shape, so that the numbers of like lines are read together."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple, TypeVar

from gpuview.curves.layouts import NUMBER_BYTES, Layout, is_numbered, layout_of, under_header
from gpuview.logs.lines import LONGEST_LINE
from gpuview.model.units import KIB

MOST_SHAPES = 5000
LONGEST_SHAPE = 8 * KIB
# Working out a layout is slow, so only this much text is studied: at first, and then in each block.
FIRST_STUDIED_BYTES = 400 * KIB
STUDIED_BYTES = 3 * KIB

_Key = TypeVar("_Key")

_LINE_END = b"\0"
_ONLY_NUMBERS = bytes(byte if byte in NUMBER_BYTES + _LINE_END else 32 for byte in range(256))
_NO_PART_OF_A_SHAPE = b"0123456789+- #" + bytes(range(128, 256))  # nor are padding and a bar
_ESCAPES = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_THOUSANDS = re.compile(rb",(?<=\d,)(?=\d{3}(?![\d.]))")
_LEADING_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_RULE = re.compile(rb"[-=+|_ \t]*")


class Columns(NamedTuple):
    """The lines of one block that have the same layout."""

    layout: Layout
    places: Sequence[int]  # their indices in the block
    tokens: Sequence[bytes]  # equally many of each line

    def column(self, token: int) -> Sequence[bytes]:
        return self.tokens[token :: len(self.tokens) // len(self.places)]

    def values(self, name: str) -> list[float]:
        token = self.layout.fields[name].token
        if token is None:
            return [math.nan] * len(self.places)
        try:
            return list(map(float, self.column(token)))
        except ValueError:
            return list(map(_number, self.column(token)))

    def value(self, name: str, row: int) -> float | None:
        field = self.layout.fields.get(name)
        if not field or field.token is None:
            return None
        value = _number(self.tokens[row * len(self.tokens) // len(self.places) + field.token])
        return value * field.scale if abs(value) < 2**63 else None


def _number(token: bytes) -> float:
    """Parses a number that may have a full stop or a letter of its unit after it."""
    match = _LEADING_NUMBER.match(token)
    return float(match[0]) if match else math.nan


def lines_of(data: bytes) -> list[bytes]:
    """Returns the lines that are not empty, without colours and the commas inside numbers."""
    data = _ESCAPES.sub(b"", data) if b"\x1b" in data else data
    data = data.translate(None, b"\0\b") if b"\0" in data or b"\b" in data else data
    return list(filter(None, _THOUSANDS.sub(b"", data).replace(b"\r", b"\n").split(b"\n")))


def text_of(line: bytes) -> str:
    """Decodes the start of a line. The digits of other scripts are not taken for numbers."""
    text = line[:LONGEST_LINE].decode(errors="replace")
    return text if text.isascii() else re.sub(r"(?![0-9])\d", "?", text)


def _by_key(keys: Iterable[_Key], places: Iterable[int]) -> dict[_Key, list[int]]:
    found = defaultdict(list)
    for key, at in zip(keys, places, strict=True):
        found[key].append(at)
    return found


def _tokens(lines: list[bytes], places: Sequence[int]) -> list[bytes]:
    """Returns the runs of NUMBER_BYTES in these lines, with _LINE_END after each line's."""
    joined = b" \0 ".join([*map(lines.__getitem__, places), b""])
    return joined.translate(_ONLY_NUMBERS).split()


def _equally_wide(lines: list[bytes], places: list[int]) -> Iterator[tuple[list[int], list[bytes]]]:
    """Yields the places of the lines that have equally many tokens, and those tokens."""
    tokens = _tokens(lines, places)
    width = tokens.index(_LINE_END) + 1
    if tokens[width - 1 :: width] == [_LINE_END] * len(places):
        yield places, tokens
        return
    widths = map(bytes.count, b" ".join([b"", *tokens]).split(_LINE_END)[:-1], repeat(b" "))
    for same in _by_key(widths, places).values():
        yield same, _tokens(lines, same)


class LineSorter:
    """Remembers the layouts of a log's lines, and the headers of its tables."""

    def __init__(self) -> None:
        self._layouts: dict[tuple[Hashable, ...], Layout] = {}
        self._shapes: set[bytes] = set()
        self._names: dict[tuple[bytes, int], tuple[str, ...]] = {}  # that a line gives to columns
        self._to_study = FIRST_STUDIED_BYTES
        self._headers: dict[int, tuple[str, ...]] = {}  # the latest, by its number of columns
        self._header: tuple[str, ...] = ()  # of the row that ended the last block
        self._last_lines: list[bytes] = []

    def columns(self, lines: list[bytes]) -> list[Columns]:
        """Returns the columns of the next block. Its commonest and latest shapes come first."""
        self._to_study = max(self._to_study, STUDIED_BYTES)
        if len(self._layouts) + len(self._names) > MOST_SHAPES:
            self._layouts, self._shapes, self._names = {}, set(), {}
        shapes = b"\n".join(lines).translate(None, _NO_PART_OF_A_SHAPE).split(b"\n")
        by_shape = _by_key(shapes, range(len(lines))).values()
        found: list[Columns] = []
        for places in sorted(by_shape, key=len)[::-1]:
            shape = shapes[places[0]]
            if (self._to_study > 0 or shape in self._shapes) and len(shape) <= LONGEST_SHAPE:
                self._shapes.add(shape)
                found += self._of_one_shape(lines, shape, places)
        found += self._tables(lines, [each for each in found if each.layout.cells])
        self._last_lines = [*self._last_lines, *lines[-3:]][-3:]
        return [each for each in found if each.layout.fields or each.layout.is_stop]

    def _of_one_shape(
        self, lines: list[bytes], shape: bytes, places: list[int]
    ) -> Iterator[Columns]:
        """Yields the lines as columns, split up where the digits in their names differ."""
        for same, tokens in _equally_wide(lines, places):
            key = shape, len(tokens) // len(same)
            whole = Columns(self._layout(key, lines[same[0]]), same, tokens)
            if not whole.layout.naming_tokens:
                yield whole
                continue
            names = zip(*map(whole.column, whole.layout.naming_tokens), strict=True)
            for name, alike in _by_key(names, same).items():
                if (layout := self._layout((*key, name), lines[alike[0]])).fields:
                    yield Columns(layout, alike, tokens if alike == same else _tokens(lines, alike))

    def _layout(self, key: tuple[Hashable, ...], line: bytes) -> Layout:
        if key not in self._layouts and self._to_study > 0:
            self._to_study -= len(line)
            self._layouts[key] = layout_of(text_of(line))
        return self._layouts.get(key, Layout())

    def _tables(self, lines: list[bytes], rows: list[Columns]) -> Iterator[Columns]:
        """Yields the rows that stand under a header, with its names."""
        group_at = {at: index for index, group in enumerate(rows) for at in group.places}
        in_order = sorted(group_at)
        headers = []
        header = self._header
        for at in in_order:
            width = len(rows[group_at[at]].layout.cells)
            if len(header) != width or (at and at - 1 not in group_at):
                header = self._header_above(lines, at, width)
            headers.append((header, group_at[at]))
        self._header = header if len(lines) - 1 in group_at else ()
        for (names, index), places in _by_key(headers, in_order).items():
            if names:
                group = rows[index]
                tokens = group.tokens if places == group.places else _tokens(lines, places)
                yield Columns(group.layout.named(names), places, tokens)

    def _header_above(self, lines: list[bytes], at: int, width: int) -> tuple[str, ...]:
        """Returns the names above a row, or those of a numbered table that other lines broke up."""
        above = [*self._last_lines, *lines[max(0, at - 3) : at]][-3:]
        key = next((line for line in above[::-1] if not _RULE.fullmatch(line)), b""), width
        if key not in self._names and self._to_study > 0:
            self._to_study -= len(key[0]) + len(lines[at])
            self._names[key] = under_header(text_of(key[0]), text_of(lines[at]), width)
        names = self._names.get(key, ())
        if width > 2 and is_numbered(names):
            self._headers[width] = names
        return names or self._headers.get(width, ())
