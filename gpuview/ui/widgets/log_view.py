"""Shows a log's lines in their colours, follows the end, and searches.

As in less, long lines wrap until the view is scrolled sideways.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, islice, takewhile
from typing import ClassVar

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from gpuview.model.log import COLOUR, LogText, TextSearch, without_colours
from gpuview.text.cells import Cell, cell
from gpuview.ui.theme import style
from gpuview.ui.widgets.viewport import Viewport

SIDEWAYS = 20


@lru_cache(maxsize=256)
def wrapped(line: str, width: int) -> Sequence[str]:
    """Splits a line into pieces of `width` cells. Each piece repeats the colour codes before it."""
    pieces = [""]
    colours = ""
    room = width
    for at, part in enumerate(COLOUR.split(line)):
        if at % 2:
            colours += part
            pieces[-1] += part
            continue
        # Blanks stand in for what the piece already has.
        first, *rest = chop_cells(" " * (width - room) + part, width) or [""]
        pieces[-1] += first[width - room :]
        pieces += (colours + each for each in rest)
        room = width - cell_len(rest[-1] if rest else first)
    return pieces


class LogView(Viewport):
    HAS_ANSI_COLOURS = True
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", f"shift({SIDEWAYS})", "scroll right", show=False),
        Binding("left", f"shift({-SIDEWAYS})", "scroll left", show=False),
    ]

    @dataclass
    class WindowWanted(Message):
        """Asks for another part of the file, as scrolling has neared an end of the loaded part."""

        around_byte: int | None

    text: LogText | None = None
    following = True
    is_window_moving = True  # the loaded part follows the file's end, so old lines drop out
    search = ""
    _left = 0
    _match_byte: int | None = None
    _top_byte: int | None = None  # where to go once that part is loaded

    @property
    def count(self) -> int:
        return len(self.text.lines) if self.text else 0

    @property
    def variant(self) -> object:
        return self.search, self._left, self.text is None

    @property
    def _match(self) -> int | None:
        text = self.text
        byte = self._match_byte
        is_loaded = text and byte is not None and text.starts[0] <= byte < text.starts[-1]
        return text.line_at(byte or 0) if text and is_loaded else None

    @property
    def last_top(self) -> int:
        return self._top_line_ending_at(self.count, self.page_height)

    @property
    def _bottom(self) -> int:
        """Returns the index of the first line below the top that is not wholly visible."""
        return self.top + self._fitting(range(self.top, self.count), self.page_height)

    def _top_line_ending_at(self, end: int, rows: int) -> int:
        """Returns the index of the top line if the lines just before `end` fill `rows` rows."""
        return end - self._fitting(range(end)[::-1], rows)

    def _fitting(self, lines: range, rows: int) -> int:
        """Returns how many of these lines fit in `rows` rows when wrapped.

        The first always counts.
        """
        used = accumulate(len(self._pieces(at)) for at in lines)
        return max(min(1, len(lines)), sum(1 for _ in takewhile(lambda n: n <= rows, used)))

    def _pieces(self, index: int) -> Sequence[str]:
        assert self.text
        line = self.text.lines[index]
        return [line] if self._left else wrapped(line, max(2, self.text_width - 1))

    def load(self, text: LogText) -> None:
        """Shows a newly loaded part of the file, and keeps the same lines in view."""
        if self.text and text is not self.text:
            kept = self.text.starts[min(self.top, self.count)]
            self.top = text.line_at(kept if self._top_byte is None else self._top_byte)
            if text.starts[0] <= (self._top_byte or 0):
                self._top_byte = None
        self.text = text
        self.redraw()

    def show_match(self, byte: int) -> None:
        self._match_byte = byte
        self.following = False
        self.top = self._top_line_ending_at((self._match or 0) + 1, self.page_height // 2 + 1)
        self.redraw()
        self.refresh()

    def show_message(self, lines: Sequence[Cell]) -> None:
        self.text = None
        self.visible_range()
        self.paint(lines)

    def redraw(self) -> None:
        if self.text:
            self.top = self.count if self.following else self.top
            rows = (
                cell(piece, "cursor" if at == self._match else "")
                for at in self.visible_range()
                for piece in self._pieces(at)
            )
            self.paint(list(islice(rows, self.page_height)))

    def action_page(self, pages: int) -> None:
        before = self._top_line_ending_at(self.top, self.page_height - 1)
        self.scroll_by_lines(
            max(1, self._bottom - self.top - 1) if pages > 0 else min(-1, before - self.top)
        )

    def scroll_by_lines(self, lines: int) -> None:
        if not (text := self.text):
            return
        is_at_bottom = lines > 0 and self.top + lines >= self.last_top
        self.following = is_at_bottom and text.reaches_end
        self._match_byte = self._top_byte = None
        super().scroll_by_lines(lines)
        bottom = self._bottom
        if self.following:
            self.post_message(self.WindowWanted(None))
        elif lines < 0 and (
            self.is_window_moving or (text.starts[0] and self.top < self.page_height)
        ):
            self.post_message(self.WindowWanted(text.starts[self.top]))
        elif lines > 0 and not text.reaches_end and self.count - bottom < self.page_height:
            self.post_message(self.WindowWanted(text.starts[bottom]))

    def action_jump(self, direction: int) -> None:
        self.following = direction > 0
        self._match_byte = None
        self.top = 0
        self._top_byte = None if self.following else 0
        self.redraw()
        self.post_message(self.WindowWanted(self._top_byte))

    def action_shift(self, cells: int) -> None:
        self._left = max(0, self._left + cells)
        self.redraw()
        self.refresh()

    def changed_width(self, old: Cell, new: Cell) -> int:
        """Returns the full width, since log lines with colour codes cannot be compared by cell."""
        return self.size.width

    def segments(self, line: Cell, base: Style) -> list[Segment]:
        """Returns the line's segments, with matches highlighted.

        The only escapes left in a log's lines are colours, and here they become styles.
        """
        if not self.text or not self.count:
            return super().segments(line, base)
        look = self.app.current_theme.dark, not self.app.no_color
        raw, tone = line[0] if line else ("", "")
        text = Text.from_ansi(raw, end="")
        if self.search:
            text.highlight_regex(f"(?i){re.escape(self.search)}", style("active", Style(), *look))
        shown = (Text(" ", end="") + text[self._left :]).render(self.app.console)
        return list(Segment.apply_style(shown, style(tone, base, *look)))

    def search_from(self, step: int) -> TextSearch:
        """Returns a search that starts beyond the last match, or else at the edge of the screen."""
        assert self.text
        edge = self._bottom if step < 0 else self.top
        line = edge if self._match is None else self._match + (step > 0)
        return TextSearch(self.search, self.text.starts[line], step)

    def find_loaded(self, search: TextSearch) -> int | None:
        """Returns the byte offset of the next matching line among those loaded, if any.

        The search wraps around only if the whole file is loaded.
        """
        assert self.text
        text = self.text
        word = search.word.lower()
        at = bisect_left(text.starts, search.from_byte)
        ahead, behind = [range(at, self.count), range(at)][:: search.step]
        lines = chain(ahead[:: search.step], behind[:: search.step] if text.is_whole else ())
        found = (line for line in lines if word in without_colours(text.lines[line]).lower())
        return next((text.starts[line] for line in found), None)
