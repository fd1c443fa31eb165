"""Shows a log's lines in their colours, follows the end, and searches."""

import re
from collections.abc import Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType

from gpuview.model.log import LogText, without_colours
from gpuview.text.cells import Cell, cell
from gpuview.ui.theme import style
from gpuview.ui.widgets.viewport import Viewport

SIDEWAYS = 20


class LogView(Viewport):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", f"shift({SIDEWAYS})", "scroll right", show=False),
        Binding("left", f"shift({-SIDEWAYS})", "scroll left", show=False),
    ]

    text: LogText | None = None
    following = True
    search = ""
    _left = 0
    _match: int | None = None

    @property
    def count(self) -> int:
        return len(self.text.lines) if self.text else 0

    @property
    def variant(self) -> object:
        return self.search, self._left, self.text is None

    def load(self, text: LogText) -> None:
        """Stay on the same lines, whether the window has moved on or has grown backwards."""
        if self.text and text is not self.text:
            shift = text.first_number - self.text.first_number
            if text.start_byte < self.text.start_byte:
                shift = self.count - len(text.lines)
            self.top -= shift
            self._match = None if self._match is None else self._match - shift
        self.text = text
        self.redraw()

    def show_message(self, lines: Sequence[Cell]) -> None:
        self.text = None
        self.visible_range()
        self.paint(lines)

    def redraw(self) -> None:
        if self.text:
            self.top = self.count if self.following else self.top
            super().redraw()

    def scroll_by_lines(self, lines: int) -> None:
        self.following = lines > 0 and self.top + lines >= self.count - self.page_height
        self._match = None
        super().scroll_by_lines(lines)

    def action_shift(self, cells: int) -> None:
        self._left = max(0, self._left + cells)
        self.refresh()

    def line(self, index: int) -> Cell:
        assert self.text
        return cell(self.text.lines[index], "cursor" if index == self._match else "")

    def segments(self, line: Cell, base: Style) -> list[Segment]:
        """The only escapes left in a log's lines are colours, and here they become styles."""
        if not self.text or not self.count:
            return super().segments(line, base)
        look = self.app.current_theme.dark, not self.app.no_color
        raw, tone = line[0] if line else ("", "")
        text = Text.from_ansi(raw, end="")
        if self.search:
            text.highlight_regex(f"(?i){re.escape(self.search)}", style("badge", Style(), *look))
        shown = (Text(" ", end="") + text[self._left :]).render(self.app.console)
        return list(Segment.apply_style(shown, style(tone, base, *look)))

    def find(self, step: int) -> bool:
        """Go to the next line that has the search in it, wrapping at the ends."""
        if not self.text or not self.search:
            return False
        edge = min(self.count, self.top + self.page_height) if step < 0 else self.top - 1
        start, word = edge if self._match is None else self._match, self.search.lower()
        for distance in range(1, self.count + 1):
            at = (start + step * distance) % self.count
            if word in without_colours(self.text.lines[at]).lower():
                self._match, self.top, self.following = at, at - self.page_height // 2, False
                self.redraw()
                self.refresh()
                return True
        return False
