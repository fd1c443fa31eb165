"""A screen of text that is drawn anew as the world changes."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from gpuview.model.world import World
from gpuview.text.cells import Cell, cell
from gpuview.ui.screen import FullScreen, app_of
from gpuview.ui.widgets.canvas import Page


class PageScreen(FullScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "back", "back")]

    def __init__(self, title: str) -> None:
        super().__init__()
        self.heading = title
        self.page = Page()

    def body(self) -> ComposeResult:
        yield self.page

    def lines(self, world: World, width: int, height: int) -> list[Cell]:
        raise NotImplementedError

    def sources(self, world: World) -> Cell:
        return ()

    def draw(self, world: World) -> None:
        self.tab_bar.update(world, [(self.heading, self.heading)], None)
        try:
            lines = self.lines(world, max(20, self.size.width - 2), self.size.height - 2)
        except Exception as error:
            lines = [cell(app_of(self).note_bug(error), "bad")]
        self.page.write([cell(" ") + line for line in lines])
        self.draw_status(self.sources(world))
