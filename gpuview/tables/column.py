"""One definition of a field serves the table, sorting, the filter, export and the help."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from gpuview.tables.cells import UNKNOWN, Cell, cell
from gpuview.tables.kinds import WORD, Kind

R = TypeVar("R")

ALWAYS = 0


@dataclass(frozen=True, eq=False)
class Column(Generic[R]):
    key: str  # in JSON, CSV, --sort and the filter
    heading: str
    help: str
    value: Callable[[R], Any]
    kind: Kind = WORD
    # The higher it is, the sooner the column goes when room is short. None: only in details.
    priority: int | None = None
    terms: tuple[str, ...] = ()  # its short names in the filter
    matched: Callable[[R], Any] | None = None  # what the filter sees, where that is not the value
    tone: Callable[[R], str] | None = None
    draw: Callable[[R, int], Cell] | None = None  # for a given width, in place of the format
    draw_heading: Callable[[R, int], Cell] | None = None  # where it depends on the rows
    # With `least`, the column may be cut or drawn that narrow; with `most`, it grows that wide.
    least: int | None = None
    most: int | None = None
    label: str | None = None  # in details, where the heading alone would mislead
    exported: bool = True  # False for a column that only redraws others
    live: bool = False  # says nothing in a report that reads once

    def at(self, priority: int | None) -> "Column[R]":
        """For a table that shares this column with others."""
        return replace(self, priority=priority)

    @property
    def is_number(self) -> bool:
        return self.kind.parse is not None

    @property
    def sortable(self) -> bool:
        return self.exported or bool(self.terms)

    def text(self, row: R) -> str | None:
        value = self.value(row)
        return None if value is None else self.kind.format(value) or None

    def cell(self, row: R, width: int) -> Cell:
        if self.draw:
            return self.draw(row, width)
        text = self.text(row)
        return UNKNOWN if text is None else cell(text, self.tone(row) if self.tone else "")
