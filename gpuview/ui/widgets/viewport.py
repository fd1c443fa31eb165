"""Scrolls over any number of lines, and draws only those that are visible."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView

from gpuview.text.cells import Cell
from gpuview.ui.widgets.canvas import Canvas

WHEEL_LINES = 3


class Viewport(ScrollView, Canvas, inherit_bindings=False):
    ALLOW_MAXIMIZE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)", "move", show=False),
        Binding("up,k", "step(-1)", "move", show=False),
        Binding("pagedown", "page(1)", "move by a page", show=False),
        Binding("pageup", "page(-1)", "move by a page", show=False),
        Binding("home", "jump(-1)", "to the top, to the end", show=False),
        Binding("end", "jump(1)", "to the top, to the end", show=False),
    ]

    top = 0  # the index of the first visible line
    _painted_range = (0, 0)

    @property
    def count(self) -> int:
        raise NotImplementedError

    def line(self, index: int) -> Cell:
        raise NotImplementedError

    @property
    def fixed_height(self) -> int:
        """Returns the number of lines that do not scroll, such as a header."""
        return 0

    @property
    def page_height(self) -> int:
        return max(0, self.size.height - self.fixed_height)

    @property
    def last_top(self) -> int:
        """Returns the value of `top` at which the last line comes into view."""
        return max(0, self.count - self.page_height)

    @property
    def text_width(self) -> int:
        """Returns the width for text, which leaves the last column to the scrollbar."""
        return max(0, self.size.width - 1)

    def visible_range(self) -> range:
        """Returns the indices of the visible lines.

        It also clamps `top` and updates the scrollbar.
        """
        last_top = self.last_top
        self.top = top = max(0, min(self.top, last_top))
        self.virtual_size = Size(0, last_top + self.size.height if last_top else 0)
        self.show_vertical_scrollbar = bool(last_top)  # Textual would set it one layout later
        self.scroll_target_y = self.scroll_y = top
        return range(top, min(self.count, top + self.page_height))

    def changed_regions(self, lines: Sequence[Cell]) -> list[Region]:
        """Returns the regions to repaint, which is the whole widget after scrolling or filtering.

        Most lines differ then, so comparing them would be wasted.
        """
        before, self._painted_range = self._painted_range, (self.top, len(lines))
        if before != self._painted_range:
            return [self.size.region]
        return super().changed_regions(lines)

    def redraw(self) -> None:
        self.paint([self.line(at) for at in self.visible_range()])

    def on_resize(self) -> None:
        self.redraw()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        """Follows a dragged scrollbar, and moves its thumb only when the move would be visible.

        In a long table most steps leave the thumb where it is, and it is slow to draw.
        """
        scrollbar = self.vertical_scrollbar
        end = self.max_scroll_y
        eighths_moved = abs(new_value - scrollbar.position) / max(1, end) * self.size.height * 8
        if eighths_moved >= 1 or new_value in (0, end):
            scrollbar.position = new_value
        if round(new_value) != self.top:  # the scrollbar was dragged
            self.scroll_by_lines(round(new_value) - self.top)

    def scroll_by_lines(self, lines: int) -> None:
        self.top += lines
        self.redraw()

    def action_step(self, lines: int) -> None:
        self.scroll_by_lines(lines)

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(1, self.page_height - 1))

    def action_jump(self, direction: int) -> None:
        self.action_step(direction * self.count)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop().prevent_default()
        self.action_step(WHEEL_LINES)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop().prevent_default()
        self.action_step(-WHEEL_LINES)


class TextViewport(Viewport):
    """A viewport over lines that are all in memory."""

    text: Sequence[Cell] = ()

    @property
    def count(self) -> int:
        return len(self.text)

    def line(self, index: int) -> Cell:
        return self.text[index]

    def write(self, text: Sequence[Cell]) -> None:
        self.text = text
        self.redraw()
