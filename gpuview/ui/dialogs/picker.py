"""Picks one of a list, with type-ahead."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from gpuview.model.text import clean
from gpuview.text.cells import Cell, cell, fit, toned, width_of, wrap
from gpuview.ui.dialogs.popup import Popup
from gpuview.ui.widgets.canvas import Canvas
from gpuview.ui.widgets.prompt import LineInput

ROWS = 12


class Picker(Popup[str]):
    """Choices come with a note. `other` accepts a typed answer, or raises ValueError."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,tab", "step(1)", "next"),
        Binding("up,shift+tab", "step(-1)", "previous"),
    ]

    def __init__(
        self,
        title: str,
        choices: Mapping[str, str],
        other: Callable[[str], str] | None = None,
        hint: str = "type to narrow",
    ) -> None:
        super().__init__()
        self._title, self._choices, self._other = title, choices, other
        self._input = LineInput("", hint, self._accept)
        self._list = Canvas()
        self._at = 0

    def compose(self) -> ComposeResult:
        yield self.box(self._title, "⏎ choose · esc cancel", self._input, self._list)

    def on_mount(self) -> None:
        self.set_focus(self._input)
        self._draw()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_input_changed(self) -> None:
        self._at = 0
        self._draw()

    def _offer(self) -> tuple[list[str], str | None]:
        """The best match first; and why what was typed will not do, if it will not."""
        typed = clean(self._input.value.strip())
        word = typed.lower()
        matches = [choice for choice in self._choices if word in choice.lower()]
        matches.sort(
            key=lambda choice: (choice.lower() != word, not choice.lower().startswith(word))
        )
        if not typed or typed in matches:
            return matches, None
        try:
            return [*matches, self._other(typed)] if self._other else matches, None
        except ValueError as error:
            return matches, str(error)

    @property
    def _first_shown(self) -> int:
        return max(0, self._at - min(ROWS, max(1, self.size.height - 3)) + 1)

    def _draw(self) -> None:
        (offer, problem), width = self._offer(), self._list.size.width or 60
        name_width = max((width_of(cell(choice)) for choice in offer), default=0) + 2

        def line(at: int) -> Cell:
            note = self._choices.get(offer[at], "as typed")
            text = fit(cell(" ") + fit(cell(offer[at]), name_width) + cell(note, "dim"), width)
            return toned(text, "cursor") if at == self._at else text

        lines = list(map(line, range(self._first_shown, len(offer))[:ROWS]))
        self._list.show(lines or wrap(cell(problem or "Nothing matches.", "warn"), width))

    def action_step(self, step: int) -> None:
        self._at = (self._at + step) % max(1, len(self._offer()[0]))
        self._draw()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._list:
            self._at = self._first_shown + event.screen_y - self._list.region.y
            self._accept()

    def _accept(self) -> None:
        if chosen := self._offer()[0][self._at : self._at + 1]:
            self.action_answer(chosen[0])
