"""The last line: the age of the data, and the keys that work here."""

import asyncio
from itertools import accumulate

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.reactive import var
from textual.widgets import Footer

from gpuview.text.cells import Cell, cell, width_of
from gpuview.ui.widgets.canvas import Canvas

# The most important first. When room is short, keys are dropped from the end.
KEY_RANK = (
    "q", "?", "esc", "⏎", "v", "R", "l", "x", "←", "/", "D", "c", "i", "W", "M", "w",
    "t", "!", "r", "a", "m", "n", "u", "g", "s", "e",
)  # fmt: skip
UNLISTED_RANK = 2
SHOWN_LAST = ("?", "q")
KEY_MARGIN = 2  # as in app.tcss
SETTLED_AFTER_S = 0.08


class FittingFooter(Footer):
    """Shows whole keys only, as many as fit. Textual's own footer is cut off at the edge."""

    room: var[int | None] = var[int | None](None, init=False)  # None until the screen has a size

    def __init__(self) -> None:
        super().__init__(show_command_palette=False, compact=True)
        self._shown_keys: list[Binding] = []
        self.next_update: asyncio.TimerHandle | None = None

    def compose(self) -> ComposeResult:
        widgets = {getattr(widget, "key", None): widget for widget in super().compose()}
        self._shown_keys = self._fitting_keys() if widgets else []
        for binding in self._shown_keys:
            # A key would add this class once it is mounted, and be styled a second time.
            yield widgets[binding.key].add_class("-compact", update=False)

    async def recompose(self) -> None:
        """Schedules an update of the footer's keys.

        Mounting them takes 30 ms, so it waits until the screen is painted and the bindings have
        stopped changing.
        """
        if self.next_update:
            self.next_update.cancel()
        loop = asyncio.get_running_loop()
        self.next_update = loop.call_later(SETTLED_AFTER_S, self.call_later, self._update_keys)

    async def _update_keys(self) -> None:
        """Rebuilds the footer if its keys have changed.

        Most changes of bindings leave the same keys, as does opening a popup.
        """
        self.next_update = None
        is_in_front = self.is_attached and self.screen.is_active
        if is_in_front and self._fitting_keys() != self._shown_keys:
            await super().recompose()
            # Each key is bound to this reactive, which keeps removed keys until it changes.
            self.mutate_reactive(Footer.compact)

    def watch_room(self) -> None:
        self.bindings_changed(self.screen)

    def _fitting_keys(self) -> list[Binding]:
        if self.room is None:
            return []
        bindings = (active.binding for active in self.screen.active_bindings.values())
        by_name = {self.app.get_key_display(each): each for each in bindings if each.show}
        names = sorted(
            by_name, key=lambda name: KEY_RANK.index(name) if name in KEY_RANK else UNLISTED_RANK
        )
        widths = [len(f"{name} {by_name[name].description}") + KEY_MARGIN for name in names]
        count = sum(used <= self.room for used in accumulate(widths))
        kept = names[: max(count, len(SHOWN_LAST))]
        in_order = [name for name in kept if name not in SHOWN_LAST] + [
            name for name in SHOWN_LAST if name in kept
        ]
        return [by_name[name] for name in in_order]


class StatusBar(Horizontal):
    BLANK = True

    def __init__(self) -> None:
        self._status = Canvas()
        self._footer = FittingFooter()
        super().__init__(self._status, self._footer)

    def update(self, status: Cell) -> None:
        line = cell(" ") + status
        self._status.paint([line])
        self._footer.room = self.screen.size.width - KEY_MARGIN - width_of(line)  # its width varies
