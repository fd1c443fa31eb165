"""A yes-or-no dialog that names every target. Enter does not confirm, so nobody does by habit."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from gpuview.text.cells import Cell, wrap_within
from gpuview.ui.dialogs.popup import Popup
from gpuview.ui.widgets.viewport import TextViewport

TARGET_LINES = 4


class Confirm(Popup[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "answer(True)", "yes"),
        Binding("n", "answer(False)", "no"),
        Binding("q", "app.quit", "quit"),
    ]

    def __init__(self, question: str, targets: Sequence[Cell]) -> None:
        super().__init__()
        self._question = question
        self._targets = targets
        self._page = TextViewport()

    def compose(self) -> ComposeResult:
        yield self.box(self._question, "y yes · n no", self._page)

    def on_resize(self) -> None:
        width = max(1, min(self.size.width, 64) - 5)
        lines = [line for each in self._targets for line in wrap_within(each, width, TARGET_LINES)]
        self._page.styles.height = max(1, min(len(lines), self.size.height - 2))
        self._page.write(lines)
