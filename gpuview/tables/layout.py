"""Fits a table's columns to a width, and draws its lines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain, pairwise, tee
from typing import Any, Generic, NamedTuple, TypeVar

from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.column_types import BY_NODE, JOB, JOBS, USER, USERS
from gpuview.tables.selection import Sort
from gpuview.tables.table import Table
from gpuview.text.cells import (
    DASH,
    Cell,
    Segment,
    cell,
    fit,
    fit_name,
    join,
    plain,
    width_of,
    wrap,
)

R = TypeVar("R")

UNLIMITED = 10_000
NARROWEST_TEXT = 6
NARROWEST_JOB_ID = 10  # a job's number has up to eight digits, and may follow a mark
IMPORTANT = 3
LISTS_OF_WORDS = USERS, JOBS, BY_NODE


class _Uncut(NamedTuple):
    """A column's cells, as they are drawn with room to spare."""

    width: int
    cells: Sequence[Cell] | None = None  # None where they fill any width


def measure(columns: Iterable[Column[R]], rows: Sequence[R]) -> dict[str, int]:
    """Returns the width that each column's cells need, or 0 if none of them has a value."""
    return {c.key: _uncut(c, rows).width for c in columns if c.priority is not None}


def _uncut(column: Column[R], rows: Sequence[R]) -> _Uncut:
    drawn = column.cells(rows, column.max_width or UNLIMITED)
    if column.max_width:
        return _Uncut(column.max_width if any(map(_has_value, drawn)) else 0)
    distinct: dict[Cell, Cell] = {}  # many are alike, and are kept only once
    cells = list(map(distinct.setdefault, *tee(drawn)))
    return _Uncut(max(map(width_of, filter(_has_value, distinct)), default=0), cells)


def _has_value(drawn: Cell) -> bool:
    return plain(drawn).strip() not in ("", DASH)


@dataclass(frozen=True, eq=False)
class Layout(Generic[R]):
    """The columns that fit, with their widths."""

    table: Table[R]
    columns: tuple[tuple[Column[R], int], ...]
    gaps: tuple[int, ...]  # after each column; the last is 0
    room: int  # the width that it was fitted to, all of which a banner may use

    @property
    def width(self) -> int:
        return sum(width for _, width in self.columns) + sum(self.gaps)

    @cached_property
    def _users(self) -> Column[R] | None:
        column = self.table.fields.get("user")
        return column if column and column.type in (USER, USERS) else None

    @cached_property
    def _gap_cells(self) -> list[Cell]:
        return [cell(" " * gap) if gap else () for gap in self.gaps]

    def column_at(self, x: int) -> Column[R] | None:
        for (column, width), gap in zip(self.columns, self.gaps, strict=True):
            if (x := x - width - gap) < 0:
                return column
        return None

    def header(self, sort: Sort, first: R | None) -> Cell:
        def heading(column: Column[R], width: int) -> Cell:
            if column.draw_heading and first is not None:
                return column.draw_heading(first, width)
            if column.key != sort.key:
                return cell(column.heading, "head")
            return cell(
                column.heading + ("▼" if column.is_number != sort.reverse else "▲"), "accent"
            )

        return self._line(
            fit(heading(column, width), width, _is_right(column)) for column, width in self.columns
        )

    def line(self, row: R, me: str | None = None) -> Cell:
        if self.columns and self.table.banner and (banner := self.table.banner(row)):
            first, width = self.columns[0]
            start = width + self.gaps[0]
            end = max(self.width, min(start + width_of(banner), self.room))
            rest = fit(banner, max(end - start, 0))
            return fit(first.cell(row, width), width, _is_right(first)) + self._gap_cells[0] + rest
        return self._line([self._cell(column, row, width, me) for column, width in self.columns])

    def all_lines(
        self, rows: Sequence[R], uncut: Mapping[str, _Uncut], me: str | None
    ) -> Iterator[Cell]:
        """Yields the lines of all rows, as `line` does, but wraps a last column that may wrap."""

        def cells_of(column: Column[R], width: int, gap: Cell) -> Iterator[Cell]:
            wanted, whole = uncut[column.key]
            is_redrawn = column.draw and width < wanted
            cells = column.cells(rows, width) if whole is None or is_redrawn else iter(whole)
            if column is self._users:
                cells = map(partial(self._with_me_first, me), rows, cells)
            return map(lru_cache(maxsize=1024)(lambda x: _fitted(column, width, x) + gap), cells)

        by_column = (
            cells_of(*pair, gap) for pair, gap in zip(self.columns, self._gap_cells, strict=True)
        )
        wraps = self.columns and self.columns[-1][0].wraps
        for row, cells in zip(rows, zip(*by_column, strict=True), strict=False):
            if wraps:
                yield from self._wrapped(row, tuple(chain(*cells[:-1])))
            elif self.table.banner and self.table.banner(row):
                yield self.line(row, me)
            else:
                yield tuple(chain(*cells))

    def _wrapped(self, row: R, other_cells: Cell) -> Iterator[Cell]:
        last, width = self.columns[-1]
        first, *rest = (fit(part, width) for part in wrap(last.cell(row, width), width))
        yield other_cells + first
        yield from (cell(" " * (self.width - width)) + part for part in rest)

    def _cell(self, column: Column[R], row: R, width: int, me: str | None) -> Cell:
        drawn = column.cell(row, width)
        if column is self._users:
            drawn = self._with_me_first(me, row, drawn)
        return _fitted(column, width, drawn)

    def _with_me_first(self, me: str | None, row: R, drawn: Cell) -> Cell:
        if me not in (users := self.table.values(row, "user")):
            return drawn
        return cell(f"{me}", "mine") + cell("".join(f" {user}" for user in users if user != me))

    def _line(self, cells: Iterable[Cell]) -> Cell:
        spans: list[Segment] = []
        for drawn, gap in zip(cells, self._gap_cells, strict=False):
            spans += drawn
            spans += gap
        return tuple(spans)


def _first_words(listed: Cell, width: int, has_counts: bool) -> Cell:
    """Shortens a list of words to those that fit whole and a count of the rest: 'alice bob +2'.

    Words that have counts of their own end in an ellipsis, since 'gpu01:4 +2' would read as a sum.
    """
    words = [cell(word, tone) for text, tone in listed for word in text.split()]
    for count in range(min(len(words) - 1, width // 2), 0, -1):
        rest = "…" if has_counts else f"+{len(words) - count}"
        kept = join([*words[:count], cell(rest, "dim")], " ")
        if width_of(kept) <= width:
            return kept
    return listed


def _fitted(column: Column[Any], width: int, drawn: Cell) -> Cell:
    if column.type in LISTS_OF_WORDS and width_of(drawn) > width:
        drawn = _first_words(drawn, width, has_counts=column.type is BY_NODE)
    return fit_name(drawn, width) if column.type.is_name else fit(drawn, width, _is_right(column))


def _is_right(column: Column[Any]) -> bool:
    return column.min_width is None and column.type.parse is not None


def _ends_flush(column: Column[Any]) -> bool:
    return _is_right(column) or column.max_width is not None


def plan(table: Table[R], measured: Mapping[str, int], width: int, sort: Sort) -> Layout[R]:
    """Chooses the columns that fit the width, and their widths.

    Columns stand two cells apart, or one if two would squeeze out an important column.
    """

    def worth(layout: Layout[R]) -> int:
        important = ((c, w) for c, w in layout.columns if (c.priority or 0) <= IMPORTANT)
        return sum(min(w, c.min_width or w) for c, w in important if measured[c.key])

    return max((_plan(table, measured, width, sort, gap) for gap in (2, 1)), key=worth)


def _plan(
    table: Table[R], measured: Mapping[str, int], width: int, sort: Sort, gap: int
) -> Layout[R]:
    """Admits columns by priority while they fit, and then shares out the remaining room."""
    # In a pipe every column stays, so that a script finds each field in its place.
    keeps_empty = width >= UNLIMITED or not any(measured.values())
    candidates = [
        c
        for c in table.columns
        if c.key in measured
        and (measured[c.key] or keeps_empty or c.is_chosen or c.key == sort.key)
    ]
    wanted = {c.key: max(measured[c.key], len(c.heading) + (c.key == sort.key)) for c in candidates}

    def rank(column: Column[R]) -> int:
        return min(column.priority or 0, 1 if column.key == sort.key else UNLIMITED)

    widths: dict[str, int] = {}
    room = width + gap
    for column in sorted(candidates, key=rank):
        needs = min(wanted[column.key], column.min_width or UNLIMITED)
        if column.priority == ALWAYS or needs + gap <= room:
            widths[column.key] = needs
            room -= needs + gap
    shown = [column for column in candidates if column.key in widths]
    elastic = [column.key for column in shown if column.min_width]

    # If even the essential columns do not fit, text is narrowed. A number is dropped, never cut.
    narrowest = {
        column.key: NARROWEST_JOB_ID if column.type is JOB else NARROWEST_TEXT
        for column in shown
        if column.min_width and not column.max_width
    }
    while room < 0 and (texts := [key for key in narrowest if widths[key] > narrowest[key]]):
        widths[max(texts, key=widths.__getitem__)] -= 1
        room += 1
    while room < 0 and shown:
        room += widths[shown.pop().key] + gap
    gaps = [gap] * len(shown[1:]) + [0] * len(shown[:1])
    for at, (left, right) in enumerate(pairwise(shown)):
        if gap == 1 and room > 0 and _ends_flush(left) and not _is_right(right):
            gaps[at] += 1  # a figure would touch the text beside it
            room -= 1
    while room > 0 and (growing := [key for key in elastic if widths[key] < wanted[key]]):
        step = max(1, min(room // len(growing), *(wanted[key] - widths[key] for key in growing)))
        for key in growing[:room]:
            widths[key] += step
            room -= step
    return Layout(
        table, tuple((column, widths[column.key]) for column in shown), tuple(gaps), width
    )


def render(table: Table[R], rows: Sequence[R], width: int, me: str | None = None) -> list[Cell]:
    """Returns a whole table as lines, its header first."""
    return list(render_lazily(table, rows, width, me))


def render_lazily(table: Table[R], rows: Sequence[R], width: int, me: str | None) -> Iterator[Cell]:
    """Yields a table's lines one by one, since a report's lines take more memory than its rows."""
    rows = [*rows, table.footer(rows)] if table.footer and len(rows) > 1 else rows
    uncut = {c.key: _uncut(c, rows) for c in table.columns if c.priority is not None}
    layout = plan(table, {key: each.width for key, each in uncut.items()}, width, Sort())
    yield layout.header(Sort(), next(iter(rows), None))
    yield from layout.all_lines(rows, uncut, me)
