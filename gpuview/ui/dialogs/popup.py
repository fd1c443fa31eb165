"""The base of all dialogs: a small modal box over the screen."""

from typing import ClassVar, TypeVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

T = TypeVar("T")


class Popup(ModalScreen[T | None]):
    DEFAULT_CSS = """
    Popup { align: center middle; background: $background 70%; }
    Popup > Vertical {
        width: 64;
        max-width: 100%;
        height: auto;
        max-height: 100%;
        padding: 0 1;
        border: round $primary;
        border-title-style: bold;
        border-subtitle-color: $foreground 60%;
        background: $background;
    }

    Popup LineInput, Popup LineInput:focus { background: $background; }

    Popup OptionList {
        height: auto;
        max-height: 12;
        background: $background;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    Popup OptionList > .option-list--option { padding: 0 1; }
    Popup OptionList > .option-list--option-highlighted {
        color: $foreground;
        background: $panel;
    }
    Popup OptionList:nocolor > .option-list--option-highlighted { text-style: reverse; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", "cancel")]

    def box(self, title: str, keys: str, *children: Widget) -> Vertical:
        box = Vertical(*children)
        box.border_title = Content(title)
        box.border_subtitle = Content(keys)
        return box

    def action_answer(self, answer: T | None) -> None:
        if self.is_active:  # a second key may have been waiting behind the first
            self.dismiss(answer)
