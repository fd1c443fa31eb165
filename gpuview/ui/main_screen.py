"""The tabs, and the one filter that they share."""

from collections.abc import Hashable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from gpuview.model.history import HistoryQuery
from gpuview.model.world import World
from gpuview.tables.filter import Filter
from gpuview.tables.history import history_scope
from gpuview.text.cells import Cell, cell, join, spread
from gpuview.ui.screen import FullScreen, app_of
from gpuview.ui.status import ages
from gpuview.ui.tab_keys import TabPane
from gpuview.ui.views.tabs import TABS
from gpuview.ui.widgets.canvas import Canvas


class MainScreen(FullScreen):
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(at + 1), f"open_tab({at})", "switch tab", show=False)
            for at in range(len(TABS))
        ),
        Binding("tab", "next_tab(1)", "next tab, previous tab", show=False),
        Binding("shift+tab", "next_tab(-1)", "next tab, previous tab", show=False),
        Binding("slash", "edit_filter", "filter", tooltip="edit the filter, live"),
        Binding("u", "pick_user", "user", tooltip="pick a user"),
        Binding("m", "only_mine", "mine", tooltip="only mine, or everybody's again"),
        Binding("escape", "clear_filter", "clear", tooltip="clear the filter and the marks"),
    ]

    def __init__(self, tab: str, wanted: Filter) -> None:
        super().__init__()
        self.filter = wanted
        self.draft: Filter | None = None  # while it is being typed
        self.history = HistoryQuery()
        self.all_users = False
        self.history_stopped = False
        self._active = next(at for at, each in enumerate(TABS) if each.name == tab)
        self._panes = {self._active: TabPane(TABS[self._active], self)}
        self._filter_line = Canvas()

    @property
    def pane(self) -> TabPane:
        return self._panes[self._active]

    def body(self) -> ComposeResult:
        yield Container(self.pane, id="panes")
        yield self._filter_line

    def on_mount(self) -> None:
        self.set_focus(self.pane.table)

    def requests(self, world: World) -> dict[str, Hashable]:
        # A filter reaches the scheduler once it is entered, never while it is typed.
        scope = history_scope(self.history, self.filter, None if self.all_users else world.me)
        wanted = self.pane.view.table.requests(world, scope)
        if self.history_stopped and scope == world.slurm_history.request:
            wanted.pop("slurm_history", None)
        return wanted

    @property
    def _history_is_loading(self) -> bool:
        unfinished = app_of(self).world.slurm_history.progress is not None
        return unfinished and self.pane.view.window == "history" and not self.history_stopped

    def set_history(self, window: HistoryQuery, all_users: bool) -> None:
        self.history, self.all_users, self.history_stopped = window, all_users, False
        self.changed()

    def draw(self, world: World) -> None:
        self.tab_bar.update(world, [(tab.title, tab.short_title) for tab in TABS], self._active)
        view = self.pane.view
        self.pane.update(
            world, self.filter if self.draft is None else self.draft, not self.history_stopped
        )
        if self.pane.view is not view:
            self.call_later(self.changed)
        self._filter_line.show(
            [self._filter_in_words()] if self.filter or self.draft is not None else []
        )
        self.draw_status(ages(world, self.pane.view.table))

    def _filter_in_words(self) -> Cell:
        wanted = self.filter if self.draft is None else self.draft
        ignored, selection = wanted.ignored(self.pane.view.table.columns), self.pane.selection
        terms = join(
            (cell(t.text, "stale" if t in ignored else "accent") for t in wanted.terms), " "
        )
        note = cell(" (ignored here)" if ignored else "", "stale")
        count = cell(f" {len(selection.matched):,} of {selection.of:,}", "bold")
        return spread(count + cell("  ") + terms + note, (), self.size.width)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.draft is not None:
            return False
        return action != "clear_filter" or bool(
            self.filter or self.pane.table.marks or self._history_is_loading
        )

    async def action_open_tab(self, at: int) -> None:
        self.pane.display = False
        if at not in self._panes:
            pane = TabPane(TABS[at], self)
            await self.query_one("#panes").mount(pane)
            self._panes[at] = pane
        self._active = at
        self.pane.display = True
        self.set_focus(self.pane.table)
        self.changed()

    async def action_next_tab(self, step: int) -> None:
        await self.action_open_tab((self._active + step) % len(TABS))

    def set_filter(self, wanted: Filter) -> None:
        self.filter, self.draft, self.history_stopped = wanted, None, False
        self.set_focus(self.pane.table)
        self.changed()

    def set_draft(self, wanted: Filter) -> None:
        self.draft = wanted
        self.redraw()

    async def action_edit_filter(self) -> None:
        from gpuview.ui.filter_editor import FilterEditor

        self.draft = self.filter
        await self.mount(FilterEditor(self), before=self._filter_line)
        self.redraw()

    async def action_pick_user(self) -> None:
        from gpuview.ui.dialogs.picker import Picker

        world = app_of(self).world
        queues = filter(None, (world.slurm.data, world.sge.data))
        names = {user for queue in queues for user in queue.by_user}
        table = self.pane.view.table
        names.update(user for row in table.rows(world) for user in table.values(row, "user"))
        choices = {world.me: "you"} | dict.fromkeys(sorted(names - {world.me}), "")

        def picked(user: str | None) -> None:
            if user:
                self.set_filter(self.filter.with_term("user", user))

        await self.app.push_screen(Picker("User", choices, other=_user_name), picked)

    def action_only_mine(self) -> None:
        me = app_of(self).world.me
        self.set_filter(
            self.filter.with_term("user", *[me] * (self.filter.wanted("user") != (me,)))
        )

    def action_clear_filter(self) -> None:
        if self._history_is_loading:
            self.history_stopped = True
            self.changed()
            return
        if self.pane.table.marks:
            self.pane.table.marks.clear()
            self.pane.table.redraw()
        self.set_filter(Filter())


def _user_name(typed: str) -> str:
    if set(typed) & set(' ",'):
        raise ValueError("no user has such a name")
    return typed
