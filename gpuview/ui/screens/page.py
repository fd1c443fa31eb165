"""Base classes for the screens that open over the tabs."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from gpuview.analysis.state import ClusterState
from gpuview.model.failures import describe_failure
from gpuview.text.cells import Cell, cell, width_of, wrap
from gpuview.ui.messages import BugFound
from gpuview.ui.screens.base import FullScreen
from gpuview.ui.widgets.canvas import Canvas
from gpuview.ui.widgets.viewport import TextViewport
from gpuview.views.view import RenderContext, Scope


class TitledScreen(FullScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "back", "back")]

    def __init__(self, state: ClusterState, heading: str) -> None:
        super().__init__(state)
        self._heading = Canvas(id="heading")
        self._heading_text: Cell = ()
        self.set_heading(heading)

    def set_heading(self, heading: str) -> None:
        self._heading_text = cell(" gpuview ", "accent") + cell(f" {heading} ", "bold")
        self._heading.show([self._heading_text])

    @property
    def title_width(self) -> int:
        return width_of(self._heading_text)

    def compose_body(self) -> ComposeResult:
        yield self._heading


class PageScreen(TitledScreen):
    """A screen of scrolling text, which is rebuilt for each new state."""

    def __init__(self, state: ClusterState, heading: str) -> None:
        super().__init__(state, heading)
        self._text = TextViewport()

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield self._text

    def lines(self, context: RenderContext) -> list[Cell]:
        raise NotImplementedError

    def draw_body(self) -> None:
        width, height = max(20, self.size.width - 2), self.size.height - 2
        try:
            lines = self.lines(RenderContext(self.state, Scope(), width, height))
        except Exception as error:  # a bug in one page must leave the app running
            self.post_message(BugFound(describe_failure(error)))
            lines = wrap(cell(describe_failure(error), "bad"), width)
        self._text.write([cell(" ") + line for line in lines])
