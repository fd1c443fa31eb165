"""The first and the last line of every screen."""

from collections.abc import Sequence
from datetime import datetime

from textual import events

from gpuview.model.world import World
from gpuview.text.cells import Cell, cell, fit, join, plain, spread, width_of
from gpuview.ui.widgets.canvas import Canvas

# When room is short, keys leave the footer from the end of this list.
KEY_RANK = ("q", "?", "esc", "/", "v", "⏎", "t", "a", "m", "u", "l", "w", "x", "g", "s", "e")


class TabBar(Canvas):
    _targets: Sequence[tuple[int, int]] = ()  # where each tab's label ends

    def update(self, world: World, titles: Sequence[tuple[str, str]], active: int | None) -> None:
        """Titles come in a long and a short form. With no active tab, there is one title."""
        badge = cell(" DEMO ", "badge") if world.demo else ()
        clock = cell(datetime.fromtimestamp(world.now).strftime("%H:%M:%S"), "dim")
        brand = cell(" gpuview ", "accent")
        full, short = (
            [self._label(at, title[form], active) for at, title in enumerate(titles)]
            for form in (0, 1)
        )
        choices = (
            (brand, full, [badge, cell(world.hostname, "bold"), clock, cell(" ")]),
            ((), full, [badge, clock]),
            ((), full, [badge, cell(plain(clock)[:5], "dim")]),
            ((), short, [badge, clock]),
            ((), [full[active or 0]], [badge]),
        )
        for name, labels, facts in choices:
            left, right = sum(labels, name), join(facts, " ")
            if width_of(left) + width_of(right) <= self.size.width:
                break
        ends = (width_of(sum(labels[: at + 1], name)) for at in range(len(labels)))
        self._targets = list(enumerate(ends)) if active is not None and len(labels) > 1 else ()
        self.paint([fit(left, max(0, self.size.width - width_of(right))) + right])

    @staticmethod
    def _label(at: int, title: str, active: int | None) -> Cell:
        if active is None:
            return cell(f" {title} ", "bold")
        if at == active:
            return cell(f" {at + 1} {title} ", "active")
        return cell(f" {at + 1} ", "dim") + cell(f"{title} ")

    async def on_click(self, event: events.Click) -> None:
        if (tab := next((at for at, end in self._targets if event.x < end), None)) is not None:
            await self.screen.run_action(f"open_tab({tab})")


class StatusBar(Canvas):
    def update(self, sources: Cell) -> None:
        """How old the data is, and the keys that work here."""
        keys = {
            self.app.get_key_display(active.binding): active.binding.description
            for active in self.screen.active_bindings.values()
            if active.binding.show
        }
        ranked = sorted(keys, key=lambda key: KEY_RANK.index(key) if key in KEY_RANK else 2)
        sources = cell(" ") + sources
        while True:
            shown = sorted(ranked, key=lambda key: {"?": 1, "q": 2}.get(key, 0))
            hints = join(
                (cell(key, "accent") + cell(f" {keys[key]}", "dim") for key in shown), "  "
            )
            if len(ranked) <= 2 or width_of(sources) + width_of(hints) + 3 <= self.size.width:
                break
            ranked.pop()
        self.paint([spread(sources, hints, self.size.width - 1)])
