"""A small box over the screen."""

from typing import ClassVar, TypeVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

T = TypeVar("T")


class Popup(ModalScreen[T | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", "cancel")]

    def box(self, title: str, keys: str, *children: Widget) -> Vertical:
        box = Vertical(*children)
        box.border_title, box.border_subtitle = Content(title), Content(keys)
        return box

    def action_answer(self, answer: T | None) -> None:
        if self.is_active:  # a second key may have been waiting behind the first
            self.dismiss(answer)
