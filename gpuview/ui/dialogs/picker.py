"""A dialog that picks one item from a list, which typing narrows."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from rich.cells import cell_len, set_cell_size
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList

from gpuview.model.text import clean
from gpuview.text.cells import cell, wrap
from gpuview.ui.dialogs.popup import Popup
from gpuview.ui.widgets.canvas import Canvas
from gpuview.ui.widgets.prompt import LineInput


class Picker(Popup[str]):
    """A list of choices, each with a note, beneath an input line.

    `other`, if given, checks typed text that is not a choice: it returns the answer or raises
    ValueError.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,tab", "next", "next"),
        Binding("up,shift+tab", "previous", "previous"),
    ]

    def __init__(
        self,
        title: str,
        choices: Mapping[str, str],
        other: Callable[[str], str] | None,
        hint: str,
        preselect: bool,
        typed: str,
    ) -> None:
        super().__init__()
        self._question = title
        self._choices = choices
        self._other = other
        self._preselects = preselect
        self._input = LineInput(typed, hint)
        self._list = OptionList(compact=True)
        self._problem = Canvas()
        self._list.can_focus = False  # the input keeps the focus
        self._offered: list[str] = []

    def compose(self) -> ComposeResult:
        yield self.box(
            self._question, "⏎ choose · esc cancel", self._input, self._list, self._problem
        )

    def on_mount(self) -> None:
        self.set_focus(self._input)
        self._input.cursor_position = len(self._input.value)
        self._offer()

    def on_input_changed(self) -> None:
        self._offer()

    def on_input_submitted(self) -> None:
        if self._list.highlighted is not None:
            self.action_answer(self._offered[self._list.highlighted])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_answer(self._offered[event.option_index])

    def action_next(self) -> None:
        self._list.action_cursor_down()

    def action_previous(self) -> None:
        self._list.action_cursor_up()

    def _offer(self) -> None:
        self._offered, problem = self._matches(clean(self._input.value.strip()))
        name_width = max(map(cell_len, self._offered), default=0) + 2
        self._list.set_options(
            Content.assemble(
                set_cell_size(choice, name_width),
                (self._choices.get(choice, "as typed"), "$text-muted"),
            )
            for choice in self._offered
        )
        is_selected = self._offered and (self._preselects or self._input.value.strip())
        self._list.highlighted = 0 if is_selected else None
        self._list.display = bool(self._offered)
        why_none = wrap(
            cell(problem or "Nothing matches.", "warn"), self._input.outer_size.width or 60
        )
        self._problem.show([] if self._offered else why_none)

    def _matches(self, typed: str) -> tuple[list[str], str | None]:
        """Returns the matching choices, best first, and any reason to refuse the typed text."""
        word = typed.lower()
        matches = [choice for choice in self._choices if word in choice.lower()]
        matches.sort(
            key=lambda choice: (choice.lower() != word, not choice.lower().startswith(word))
        )
        if not typed or typed in matches or not self._other:
            return matches, None
        try:
            return [*matches, self._other(typed)], None
        except ValueError as error:
            return matches, str(error)


def pick(
    app: App[Any],
    title: str,
    choices: Mapping[str, str],
    then: Callable[[str], None],
    other: Callable[[str], str] | None = None,
    hint: str = "↑ ↓ choose, or type to narrow",
    preselect: bool = True,
    typed: str = "",
) -> None:
    """Opens a picker, and calls `then` with the answer unless the user cancels.

    Pass `preselect=False` if a choice is destructive.
    """

    def picked(choice: str | None) -> None:
        if choice is not None:
            then(choice)

    app.push_screen(Picker(title, choices, other, hint, preselect, typed), picked)
