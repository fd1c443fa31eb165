"""The Line API widgets that everything is drawn with. Cells become segments, never markup."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gpuview.text.cells import Cell, fit
from gpuview.ui.theme import style


class Canvas(Widget):
    """Shows lines, and sends the terminal only those that changed."""

    ALLOW_SELECT = False
    _lines: Sequence[Cell] = ()
    _look: tuple[Style, bool, int, object] = (Style(), True, 0, None)
    _strips: Mapping[Cell, Strip] = {}

    def paint(self, lines: Sequence[Cell]) -> None:
        pairs = enumerate(zip_longest(self._lines, lines))
        if changed := [y for y, (old, new) in pairs if old != new]:
            width = self.size.width
            self.refresh(*(Region(0, y, width, 1) for y in changed))
        self._lines = lines

    def show(self, lines: Sequence[Cell]) -> None:
        """Paint, and be as high as the lines."""
        if len(lines) != len(self._lines):
            self.styles.height = len(lines)
        self.paint(lines)

    def render_lines(self, crop: Region) -> list[Strip]:
        """A line that has only moved, as all do in scrolling, is not made again."""
        width, height = self.size
        look = self.rich_style, self.app.current_theme.dark, width, self.variant
        kept = self._strips if look == self._look else {}
        made: dict[Cell, Strip] = {}
        self._look, self._strips = look, made
        strips = []
        for y in range(height):
            line = self._lines[y] if y < len(self._lines) else ()
            strip = made.get(line) or kept.get(line) or self.render_line(y)
            strips.append(made.setdefault(line, strip))
        whole = crop.x == 0 and crop.width == width
        return [s if whole else s.crop(crop.x, crop.right) for s in strips[crop.y : crop.bottom]]

    def render_line(self, y: int) -> Strip:
        base, _, width, _ = self._look
        line = self._lines[y] if y < len(self._lines) else ()
        strip = Strip(self.segments(line, base)).adjust_cell_length(width, base)
        for line_filter in self.app.get_line_filters():
            strip = strip.apply_filter(line_filter, self.background_colors[1])
        return strip

    @property
    def variant(self) -> object:
        """Whatever else decides how a line looks."""
        return None

    def segments(self, line: Cell, base: Style) -> list[Segment]:
        dark, colour = self._look[1], not self.app.no_color
        segments: list[Segment] = []
        last = base
        for text, tones in line:
            look = style(tones, base, dark, colour)
            # Each segment costs time and bytes, so blanks join the one before where none can tell.
            if (
                segments
                and not text.strip()
                and (look.bgcolor, look.reverse) == (last.bgcolor, last.reverse)
            ):
                segments[-1] = Segment(segments[-1].text + text, last)
            else:
                segments.append(Segment(text, last := look))
        return segments


class Viewport(Canvas, can_focus=True):
    """Scrolls over any number of lines, and draws only those in sight."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)", "move", show=False),
        Binding("up,k", "step(-1)", "move", show=False),
        Binding("pagedown", "page(1)", "move by a page", show=False),
        Binding("pageup", "page(-1)", "move by a page", show=False),
        Binding("home", "jump(-1)", "to the top, to the end", show=False),
        Binding("end", "jump(1)", "to the top, to the end", show=False),
    ]

    top = 0

    @property
    def count(self) -> int:
        raise NotImplementedError

    def line(self, index: int) -> Cell:
        raise NotImplementedError

    @property
    def page_height(self) -> int:
        return self.size.height

    @property
    def text_width(self) -> int:
        """The last column is the scroll bar's."""
        return max(0, self.size.width - 1)

    def visible_lines(self) -> list[Cell]:
        count, height = self.count, self.page_height
        self.top = max(0, min(self.top, count - height))
        lines = [self.line(at) for at in range(self.top, min(count, self.top + height))]
        if count <= height:
            return lines
        length = max(1, height * height // count)
        first = round((height - length) * self.top / (count - height))
        return [
            (
                *fit(line, self.text_width),
                ("▐", "dim") if first <= y < first + length else (" ", ""),
            )
            for y, line in enumerate(lines)
        ]

    def redraw(self) -> None:
        self.paint(self.visible_lines())

    def on_resize(self) -> None:
        self.redraw()

    def action_step(self, lines: int) -> None:
        self.top += lines
        self.redraw()

    def action_page(self, pages: int) -> None:
        self.action_step(pages * max(1, self.page_height - 1))

    def action_jump(self, direction: int) -> None:
        self.action_step(direction * self.count)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.action_step(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.action_step(-3)


class Page(Viewport):
    """Lines that are all at hand."""

    text: Sequence[Cell] = ()

    @property
    def count(self) -> int:
        return len(self.text)

    def line(self, index: int) -> Cell:
        return self.text[index]

    def write(self, text: Sequence[Cell]) -> None:
        self.text = text
        self.redraw()
