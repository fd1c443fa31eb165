"""The Line API widget that draws cells. Cells become segments, never markup."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import ANSIToTruecolor
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gpuview.text.cells import Cell, changed_width
from gpuview.ui.theme import style


class Canvas(Widget):
    """Shows lines, and sends the terminal only those that changed."""

    ALLOW_SELECT = False
    HAS_ANSI_COLOURS = False  # the palette has none, and looking for them is slow
    _painted: Sequence[Cell] = ()
    _appearance: tuple[Style, bool, int, object] = (Style(), True, 0, None)
    _strips: Mapping[Cell, Strip] = {}
    _base: Style | None = None  # kept, since Textual works it out from all the ancestors

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._base = None

    def paint(self, lines: Sequence[Cell]) -> None:
        if regions := self.changed_regions(lines):
            self.refresh(*regions)
        self._painted = lines

    def changed_regions(self, lines: Sequence[Cell]) -> list[Region]:
        """Returns a region for each line that differs from what was last painted.

        A line gets only one region, since Textual would resend it from its left edge for each.
        """
        return [
            Region(0, y, self.changed_width(old or (), new or ()), 1)
            for y, (old, new) in enumerate(zip_longest(self._painted, lines))
            if old != new
        ]

    def changed_width(self, old: Cell, new: Cell) -> int:
        return changed_width(old, new)

    def show(self, lines: Sequence[Cell]) -> None:
        """Paints the lines, and sets the widget's height to their number."""
        if len(lines) != len(self._painted):
            self.styles.height = len(lines)
        self.paint(lines)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Returns the strips in `crop`.

        A line that has only moved, as in scrolling, reuses its strip.
        """
        width, height = self.size
        self._base = self._base or self.rich_style
        appearance = self._base, self.app.current_theme.dark, width, self.variant
        kept = self._strips if appearance == self._appearance else {}
        made: dict[Cell, Strip] = {}
        self._appearance = appearance
        self._strips = made
        strips = []
        for y in range(height):
            line = self._painted[y] if y < len(self._painted) else ()
            strip = made.get(line) or kept.get(line) or self.render_line(y)
            strips.append(made.setdefault(line, strip))
        whole = crop.x == 0 and crop.width == width
        return [s if whole else s.crop(crop.x, crop.right) for s in strips[crop.y : crop.bottom]]

    def render_line(self, y: int) -> Strip:
        base, _, width, _ = self._appearance
        line = self._painted[y] if y < len(self._painted) else ()
        segments = Segment.adjust_line_length(self.segments(line, base), width, base)
        background = Color.from_rich_color(base.bgcolor)
        for line_filter in self.app.get_line_filters():
            if self.HAS_ANSI_COLOURS or not isinstance(line_filter, ANSIToTruecolor):
                segments = line_filter.apply(segments, background)
        return _Line(segments, width)

    @property
    def variant(self) -> object:
        """Returns any other state that decides how lines look.

        When it changes, strips are remade.
        """
        return None

    def segments(self, line: Cell, base: Style) -> list[Segment]:
        looks = _looks(base, self._appearance[1], not self.app.no_color)
        texts: list[str] = []
        styles: list[Style] = []
        last: _Look | None = None
        for text, tones in line:
            look = looks(tones)
            # Each segment costs time and bytes, so it is merged with the last if it looks the same.
            if last and (look is last or (look.blank == last.blank and not text.strip())):
                texts[-1] += text
            else:
                texts.append(text)
                styles.append((last := look).style)
        return list(map(Segment, texts, styles))


class _Line(Strip):
    __slots__ = ()

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        """Splits the strip, and bypasses Strip's cache if it stays whole.

        That cache would make the strip refer to itself, and so outlive its use.
        """
        cuts = list(cuts)
        return [self] if cuts == [self.cell_length] else super().divide(cuts)


class _Look(NamedTuple):
    style: Style
    blank: object  # the parts of the style that are visible on a space


@cache
def _looks(base: Style, dark: bool, colour: bool) -> Callable[[str], _Look]:
    """Returns a cached function from tones to their look. Tones hash far faster than styles."""

    @cache
    def look(tones: str) -> _Look:
        made = style(tones, base, dark, colour)
        return _Look(made, (made.bgcolor, made.reverse))

    return look
