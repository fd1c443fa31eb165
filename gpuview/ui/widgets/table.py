"""The table widget of every view. Its cost depends on the visible rows, not on the total."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from textual import events
from textual.message import Message
from textual.reactive import var
from textual.signal import Signal

from gpuview.tables.layout import Layout, measure, plan
from gpuview.tables.selection import Sort
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, backed, dimmed, fit, toned
from gpuview.ui.widgets.viewport import Viewport
from gpuview.views.findings import SIGNS

SAMPLE_SIZE = 64
MARKED = ("✓", "accent")
MINE = ("•", "mine")
PLAIN = (" ", "")


class TableContent(NamedTuple):
    table: Table[Any]
    rows: Sequence[Any]
    sort: Sort
    me: str
    is_stale: Callable[[Any], bool]
    footer: object | None
    message: Sequence[Cell]  # instead of the table, when there are no rows
    hidden: Collection[str] = ()  # the keys of the columns that the view bar shows instead


class VirtualTable(Viewport):
    class Opened(Message):
        pass

    @dataclass
    class HeadingClicked(Message):
        """The user has clicked the heading of the column with this key."""

        key: str

    marks = var(frozenset[Hashable](), init=False, bindings=True)  # the keys of the marked rows

    def __init__(self) -> None:
        super().__init__()
        self.content: TableContent | None = None
        self.cursor = 0
        # This is a signal because a message would arrive after the table is painted, so each key
        # would cost two frames.
        self.cursor_moved = Signal[None](self, "cursor_moved")
        self._columns_layout: Layout[Any] | None = None
        # Widths only grow, so that columns do not shift as values come and go.
        self._widths: dict[str, int] = {}
        self._measured: set[int] = set()
        self._drawn: dict[int, Cell] = {}  # so that moving the cursor draws two lines, and not all

    @property
    def rows(self) -> Sequence[Any]:
        return self.content.rows if self.content else ()

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def fixed_height(self) -> int:
        return 2 if self.content and self.content.footer else 1

    @property
    def current(self) -> Any | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def marked(self) -> list[Any]:
        if not self.content or not self.marks:
            return []
        return [row for row in self.rows if self.content.table.key(row) in self.marks]

    def load(self, content: TableContent) -> None:
        old = self.content
        followed = self.current
        self.content = content
        self._measured.clear()
        self._drawn.clear()
        if old is None or old.table is not content.table or old.hidden != content.hidden:
            self._columns_layout = None
        if old is None or _column_keys(old.table) != _column_keys(content.table):
            self._widths = {}
        if old is None or (old.table.noun, old.table.key) != (
            content.table.noun,
            content.table.key,
        ):
            self.set_reactive(VirtualTable.marks, frozenset())
            self.cursor = self.top = 0
            followed = None
        if old and old.sort != content.sort:  # a new order is read from its top
            self._columns_layout = None
            followed = None
            self.cursor = self.top = 0
        if followed is not None:
            self._follow(content.table.key(followed), content)
        self._place_cursor(self.cursor)
        self.redraw()

    def show_message(self, lines: Sequence[Cell]) -> None:
        self.content = None
        self.visible_range()
        self.paint(lines)

    def watch_marks(self) -> None:
        self.redraw()

    def _follow(self, wanted: Hashable, content: TableContent) -> None:
        """Keeps the cursor on its row, and the row on its screen line, after the rows change."""
        key = content.table.key
        rows = content.rows
        if self.cursor < len(rows) and key(rows[self.cursor]) == wanted:
            return
        found = next((at for at, row in enumerate(rows) if key(row) == wanted), self.cursor)
        self.top += found - self.cursor
        self.cursor = found

    def _place_cursor(self, index: int) -> None:
        self.cursor = max(0, min(index, self.count - 1))
        self.top = max(min(self.top, self.cursor), self.cursor - max(self.page_height, 1) + 1)

    def action_step(self, lines: int) -> None:
        self._place_cursor(self.cursor + lines)
        self.redraw()
        self.cursor_moved.publish(None)

    def scroll_by_lines(self, lines: int) -> None:
        """Scrolls, and moves the cursor as far as is needed to keep it in view."""
        self.top += lines
        last_visible = self.top + self.page_height - 1
        self.action_step(max(self.top, min(self.cursor, last_visible)) - self.cursor)

    def step_to_trouble(self, direction: int) -> bool:
        """Moves the cursor to the next row in trouble, wrapping around.

        Returns whether there is one.
        """
        if not self.content or not (trouble := self.content.table.trouble):
            return False
        rows = self.rows
        count = self.count
        ahead = ((self.cursor + direction * step) % count for step in range(1, count + 1))
        found = next((at for at in ahead if trouble(rows[at])), None)
        if found is not None:
            self.action_step(found - self.cursor)
        return found is not None

    def toggle_mark(self) -> None:
        if self.content and self.rows:
            self.marks ^= {self.content.table.key(self.current)}
            self.action_step(1)

    def on_resize(self) -> None:
        self._columns_layout = None
        self._place_cursor(self.cursor)

    def on_click(self, event: events.Click) -> None:
        if event.y == 0 and self._columns_layout and self.rows:
            if column := self._columns_layout.column_at(event.x - 1):
                self.post_message(self.HeadingClicked(column.key))
        elif 0 <= (index := self.top + event.y - 1) < self.count:
            self.action_step(index - self.cursor)
            if event.chain == 2:
                self.post_message(self.Opened())

    def redraw(self) -> None:
        if not (content := self.content):
            return
        visible = self.visible_range()
        if not content.rows:
            self.paint(content.message)
            return
        layout = self._columns_layout = self._fit_columns(content, visible)
        lines = [(PLAIN, *layout.header(content.sort, content.rows[0])), *map(self.line, visible)]
        if content.footer:
            footer = fit((PLAIN, *layout.line(content.footer)), self.size.width)
            lines.append(toned(footer, "bar stale" if content.is_stale(content.rows[0]) else "bar"))
        self.paint(lines)

    def _fit_columns(self, content: TableContent, visible: range) -> Layout[Any]:
        """Returns the column layout.

        Every row that becomes visible is measured, so no number is cut.
        """
        wanted = set(visible)
        columns = [column for column in content.table.columns if column.key not in content.hidden]
        if any(c.priority is not None and c.key not in self._widths for c in columns):
            wanted.update(range(0, self.count, self.count // SAMPLE_SIZE + 1))
        rows = [content.rows[at] for at in wanted - self._measured]
        self._measured = wanted
        self._drawn = {at: line for at, line in self._drawn.items() if at in wanted}
        measured = measure(columns, [*rows, content.footer] if content.footer else rows)
        widths = {key: max(width, self._widths.get(key, 0)) for key, width in measured.items()}
        if self._columns_layout and widths == self._widths:
            return self._columns_layout
        self._widths = widths
        self._drawn.clear()
        return plan(content.table, widths, self.text_width - 1, content.sort)

    def line(self, index: int) -> Cell:
        assert self.content and self._columns_layout
        table = self.content.table
        row = self.content.rows[index]
        me = self.content.me
        if index not in self._drawn:
            self._drawn[index] = self._columns_layout.line(row, me)
        trouble = table.trouble(row) if table.trouble else None
        sign = SIGNS[trouble] if trouble else MINE if me in table.values(row, "user") else PLAIN
        if self.marks and table.key(row) in self.marks:
            sign = MARKED
        line = (sign, *self._drawn[index])
        if self.content.is_stale(row):
            line = dimmed(line)
            trouble = None
        background = "cursor" if index == self.cursor else trouble and f"{trouble}-row"
        return backed(fit(line, self.text_width), background) if background else line


def _column_keys(table: Table[Any]) -> list[str]:
    return [column.key for column in table.columns]
