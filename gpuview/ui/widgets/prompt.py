"""A one-line text input, and a prompt that adds a hint beneath it."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.geometry import Size
from textual.message import Message
from textual.reactive import reactive
from textual.widgets import Input

from gpuview.tables.filter_parser import MAX_LENGTH
from gpuview.text.cells import Cell, cell, fit
from gpuview.ui.widgets.canvas import Canvas


class LineInput(Input):
    DEFAULT_CSS = """
    LineInput, LineInput:focus {
        height: 1;
        padding: 0 1;
        border: none;
        background: $panel;
        background-tint: transparent;
    }
    """

    # It has no scrollbars, so a longer text is no reason to lay out the whole screen again.
    virtual_size = reactive(Size(0, 0))

    def __init__(self, text: str, placeholder: str) -> None:
        super().__init__(
            text, placeholder, select_on_focus=False, max_length=MAX_LENGTH, validate_on=()
        )
        self.cursor_blink = False


class Prompt(Vertical):
    """An input with a hint beneath it. Its screen mounts it, and removes it once it is closed."""

    DEFAULT_CSS = "Prompt { height: auto; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel", "cancel")]

    class Cancelled(Message):
        pass

    def __init__(self, text: str, placeholder: str) -> None:
        self.input = LineInput(text, placeholder)
        self._hint = Canvas()
        super().__init__(self.input, self._hint)

    def on_mount(self) -> None:
        self.screen.set_focus(self.input)
        self.input.cursor_position = len(self.input.value)

    def show_hint(self, line: Cell) -> None:
        self._hint.show([fit(cell(" ") + line, self.screen.size.width)])

    def action_cancel(self) -> None:
        self.post_message(self.Cancelled())
