"""The prompt that edits the filter, and applies it as the user types."""

from dataclasses import dataclass

from textual.message import Message

from gpuview.tables.filter import Filter, FilterError
from gpuview.text.cells import cell
from gpuview.ui.widgets.prompt import Prompt
from gpuview.views.catalogue import parse_filter

EXAMPLE = "user:bob  job:4821  state:pending  type:a100  gpus>=4  util<10  !word"


class FilterEditor(Prompt):
    @dataclass
    class Changed(Message):
        draft: Filter

    @dataclass
    class Submitted(Message):
        filter: Filter

    def __init__(self, current: Filter, me: str) -> None:
        self._me = me
        super().__init__(f"{current} ".lstrip(), "filter")

    def on_mount(self) -> None:
        self._parse()

    def on_input_changed(self) -> None:
        if (draft := self._parse()) is not None:
            self.post_message(self.Changed(draft))

    def on_input_submitted(self) -> None:
        if (wanted := self._parse()) is not None:
            self.post_message(self.Submitted(wanted))

    def _parse(self) -> Filter | None:
        try:
            wanted = parse_filter(self.input.value, self._me)
        except FilterError as error:
            self.show_hint(cell(str(error), "warn"))
            return None
        self.show_hint(
            cell(wanted.readings[-1], "warn") if wanted.readings else cell(EXAMPLE, "dim")
        )
        return wanted
