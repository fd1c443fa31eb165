"""Shows the page of the row under the cursor, beside or below the table if there is room."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuview.text.cells import Cell, cell, dimmed, fit, width_of
from gpuview.ui.widgets.canvas import Canvas
from gpuview.views.view import Page, RenderContext, View

BESIDE_FROM_WIDTH = 158  # a tab's width in a terminal of 160 columns
BELOW_FROM_HEIGHT = 43  # a tab's height in a terminal of 45 lines
BESIDE_SHARE = 0.38
BELOW_SHARE = 0.4
WIDEST = 100
LOWEST = 12
OLD_AFTER_S = 3.5  # the page's graphs move no faster, and it costs as much to draw as the table
BORDER: Cell = (("│ ", "track"),)


class PagePosition(NamedTuple):
    """The columns or the lines that the page takes from the table. With neither, it is hidden."""

    width: int = 0
    height: int = 0

    @property
    def is_shown(self) -> bool:
        return bool(self.width or self.height)


def place_for(view: View[Any], context: RenderContext, spare_lines: int) -> PagePosition:
    """Returns where the page goes: beside the table, below it, or nowhere.

    Even in a small terminal, the page fills the lines that a short table leaves empty.
    """
    if context.width >= BESIDE_FROM_WIDTH and not view.is_wide:
        return PagePosition(width=min(WIDEST, int(BESIDE_SHARE * context.width)))
    height = spare_lines if spare_lines >= LOWEST and not view.below else 0
    if context.height >= BELOW_FROM_HEIGHT:
        height = max(height, int(BELOW_SHARE * context.height))
    return PagePosition(height=height)


class RowPage(Canvas):
    """The page of the current row. It shows what is known already, and asks no source for more."""

    place = PagePosition()
    _drawn_at = 0.0

    @property
    def is_old(self) -> bool:
        return time.monotonic() - self._drawn_at > OLD_AFTER_S

    def move_to(self, place: PagePosition) -> None:
        if place != self.place:
            self.place = place
            self.styles.dock = "right" if place.width else "none"
            self.styles.width = place.width or "1fr"
            self.styles.height = "100%" if place.width else place.height

    def draw(self, page: Page[Any], row: object, context: RenderContext, is_stale: bool) -> None:
        self._drawn_at = time.monotonic()
        margin = BORDER if self.place.width else cell(" ")
        width = self.place.width - width_of(margin) - 1 if self.place.width else context.width
        height = self.place.height or context.height
        lines = page.lines(row, context._replace(width=width, height=height - 1))
        has_more = len(lines) >= height or bool(page.requests and page.requests(row, context.state))
        shown: Sequence[Cell] = [_title(page.title(row), has_more, width), *lines, *[()] * height]
        self.paint([margin + (dimmed(line) if is_stale else line) for line in shown[:height]])


def _title(title: str, has_more: bool, width: int) -> Cell:
    hint = cell(" ⏎", "accent") + cell(" more", "dim") if has_more else ()
    name = cell(f"{title} ", "bold")
    return fit(name + cell("─" * (width - width_of(name + hint)), "track") + hint, width)
