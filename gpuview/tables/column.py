"""The definition of a column, which serves the table, sorting, the filter, export and help."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from typing import Any, Generic, TypeVar

from gpuview.model.settings import Settings
from gpuview.tables.column_types import WORD, ColumnType
from gpuview.text.cells import UNKNOWN, Cell, cell

R = TypeVar("R")

# The highest and the lowest priority of a column.
ALWAYS = 0
LEAST = 99


@dataclass(frozen=True, eq=False)
class Column(Generic[R]):
    """One field: how it is read, drawn, sorted, matched and exported."""

    key: str  # in JSON, CSV, --sort and the filter
    heading: str
    help: str
    value: Callable[[R], Any]
    type: ColumnType = WORD
    # Columns with higher numbers are dropped first when room is short. None: only on the page.
    priority: int | None = None
    shown_if: Callable[[Settings], object] | None = None  # if true, the priority becomes ALWAYS
    aliases: tuple[str, ...] = ()  # its short names in the filter
    filter_value: Callable[[R], Any] | None = None  # where the filter needs more than the value
    # Tells whether a row lacks the data to be matched against these values. See `is_unread`.
    unread: Callable[[R, Sequence[str]], bool] | None = None
    tone: Callable[[R], str] | None = None
    draw: Callable[[R, int], Cell] | None = None  # for a given width, instead of the type's format
    draw_heading: Callable[[R, int], Cell] | None = None  # if the heading depends on the rows
    min_width: int | None = None  # if set, the column may be cut or drawn this narrow
    max_width: int | None = None  # if set, the column grows up to this wide
    wraps: bool = False  # whether it wraps when it is the last column of a report or a page
    may_move_up: bool = False  # it moves above the table if all rows have the same value
    is_chosen: bool = False  # the user chose it, so it stays even if it is empty or uniform
    label: str | None = None  # replaces the heading on the page, if that alone would mislead
    exported: bool = True  # False for a column that only redraws others
    live: bool = False  # left out of reports, which read only once
    is_sampled: bool = False  # it takes several readings, which a report waits for only if asked

    def with_priority(self, priority: int | None) -> "Column[R]":
        """Returns a copy with another priority, for a table that shares the column with others."""
        return replace(self, priority=priority)

    @property
    def is_number(self) -> bool:
        return self.type.parse is not None

    @property
    def sortable(self) -> bool:
        return self.exported or bool(self.aliases)

    @property
    def may_be_unread(self) -> bool:
        return bool(self.unread) or self.type.is_measured

    def is_unread(self, row: R, wanted: Sequence[str]) -> bool:
        """Returns whether the row's value could not be read, as opposed to not applying to it."""
        return self.unread(row, wanted) if self.unread else self.value(row) is None

    def text(self, row: R) -> str | None:
        value = self.value(row)
        return None if value is None else self.type.format(value) or None

    def cell(self, row: R, width: int) -> Cell:
        if self.draw:
            return self.draw(row, width)
        text = self.text(row)
        return UNKNOWN if text is None else cell(text, self.tone(row) if self.tone else "")

    def cells(self, rows: Iterable[R], width: int) -> Iterator[Cell]:
        """Yields each row's cell. A number or a name that recurs is formatted only once."""
        if self.draw or self.tone or not (self.is_number or self.type.format is str):
            return map(self.cell, rows, repeat(width))

        @lru_cache(maxsize=1024, typed=True)
        def drawn(value: object) -> Cell:
            text = None if value is None else self.type.format(value)
            return cell(text) if text else UNKNOWN

        return map(drawn, map(self.value, rows))
