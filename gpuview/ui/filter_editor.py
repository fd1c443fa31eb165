"""Edits the filter, live."""

from typing import TYPE_CHECKING

from textual.widgets import Input

from gpuview.tables.catalogue import parse_filter
from gpuview.tables.filter import Filter, FilterError
from gpuview.text.cells import cell
from gpuview.ui.widgets.prompt import Prompt

if TYPE_CHECKING:
    from gpuview.ui.main_screen import MainScreen

EXAMPLE = "user:bob  job:4821  state:pending  type:a100  gpus>=4  util<10  !word"


class FilterEditor(Prompt):
    def __init__(self, main: "MainScreen") -> None:
        super().__init__(f"{main.filter} ".lstrip(), "filter")
        self._main = main

    def _parsed(self) -> Filter | None:
        try:
            wanted = parse_filter(self.input.value)
        except FilterError as error:
            self.hint(cell(str(error), "warn"))
            return None
        self.hint(cell(EXAMPLE, "dim"))
        return wanted

    def on_mount(self) -> None:
        self._parsed()

    def on_input_changed(self, _event: Input.Changed) -> None:
        if self._main.draft is not None and (wanted := self._parsed()) is not None:
            self._main.set_draft(wanted)

    def accept(self) -> None:
        if (wanted := self._parsed()) is not None:
            self._close(wanted)

    def action_cancel(self) -> None:
        self._close(self._main.filter)

    def _close(self, wanted: Filter) -> None:
        self._main.set_filter(wanted)
        self.remove()
