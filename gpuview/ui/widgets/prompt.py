"""A line to type in."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input

from gpuview.tables.filter import MAX_LENGTH
from gpuview.text.cells import Cell, cell, fit
from gpuview.ui.widgets.canvas import Canvas


class LineInput(Input):
    def __init__(self, text: str, placeholder: str, accept: Callable[[], None]) -> None:
        super().__init__(text, placeholder, select_on_focus=False, max_length=MAX_LENGTH)
        self.cursor_blink = False
        self._accept = accept

    async def action_submit(self) -> None:
        """A call, where a message would let the next key overtake it."""
        self._accept()


class Prompt(Vertical):
    """An input with a hint beneath it, mounted while it is in use."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel", "cancel")]

    def __init__(self, text: str, placeholder: str) -> None:
        super().__init__()
        self._hint = Canvas()
        self.input = LineInput(text, placeholder, self.accept)

    def compose(self) -> ComposeResult:
        yield self.input
        yield self._hint

    def on_mount(self) -> None:
        self.screen.set_focus(self.input)
        self.input.cursor_position = len(self.input.value)

    def hint(self, line: Cell) -> None:
        self._hint.show([fit(cell(" ") + line, self.screen.size.width)])

    def accept(self) -> None:
        raise NotImplementedError

    def action_cancel(self) -> None:
        raise NotImplementedError
