"""The main screen: the five tabs, and the filter and the time windows that they share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.reactive import var
from textual.widgets import Label, TabbedContent, TabPane, Tabs

from gpuview.analysis.history.pieces import days_of
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.dates import NAMED_WINDOWS, parse_window
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, JobRow
from gpuview.model.readings import WINDOWS
from gpuview.model.source import Request, Source
from gpuview.tables.filter import Filter
from gpuview.tables.table import TIME_GROUPINGS
from gpuview.text.cells import Cell
from gpuview.ui.messages import RequestsChanged
from gpuview.ui.pane_keys import InteractivePane
from gpuview.ui.screens.base import FullScreen
from gpuview.views.catalogue import parse_filter
from gpuview.views.choices import Choices
from gpuview.views.curves import metric_names
from gpuview.views.processes.view import my_pid
from gpuview.views.questions import Question
from gpuview.views.status import ages
from gpuview.views.tabs import (
    TABS,
    Tab,
    empty_views,
    first_place,
    missing_sources,
    tab_named,
    tab_with_my_runs,
)
from gpuview.views.view import Scope

if TYPE_CHECKING:
    from gpuview.ui.widgets.filter_editor import FilterEditor

BRAND = " gpuview "
CLOCK_WIDTH = len(" DEMO  00:00:00 ")


class MainScreen(FullScreen):
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    MainScreen Tab.-empty { text-opacity: 45%; }
    MainScreen Tab.-empty.-active { text-opacity: 100%; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(number), f"open_tab('{tab.name}')", "switch tab", show=False)
            for number, tab in enumerate(TABS, 1)
        ),
        Binding("tab", "next_tab(1)", "next tab, previous tab", show=False),
        Binding("shift+tab", "next_tab(-1)", "next tab, previous tab", show=False),
        Binding("slash", "edit_filter", "filter", tooltip="edit the filter, live"),
        Binding("u", "pick_user", "user", tooltip="pick a user"),
        Binding("m", "only_mine", "mine", tooltip="only mine, or everybody's again"),
        Binding("t", "pick_window", "time", tooltip="choose the time window"),
        Binding("c", "pick_plan", "choose", tooltip="choose the job to plan"),
        Binding("c", "pick_metric", "choose", tooltip="choose the metric"),
        Binding("left", "move_time(-1)", "earlier", tooltip="move along time"),
        Binding("right", "move_time(1)", "move along time", show=False),
        Binding("d", "toggle_page", "details by the table, on or off", show=False),
        Binding("a", "all_users", "all", tooltip="all users' history, or mine again"),
        Binding("escape", "clear_filter", "clear", tooltip="clear the filter and the marks"),
    ]

    choices = var(Choices(Filter()), init=False, bindings=True)
    scope = var(Scope(), init=False)
    missing = var(frozenset[Source[Any, Any]](), init=False)  # what this machine is known to lack
    history_is_loading = var(False, init=False, bindings=True)

    def __init__(self, state: ClusterState, wanted: Filter) -> None:
        super().__init__(state)
        self.set_reactive(MainScreen.choices, Choices(wanted))
        self.set_reactive(MainScreen.scope, self.choices.scope(state.me))
        first, view = first_place(state, bool(wanted))
        self.pane = InteractivePane(first, state, self.scope)  # the one that is shown
        self.pane.set_reactive(InteractivePane.arrangement, self.pane.arrangement_of(view))
        self._panes = {first.name: self.pane}  # the others are made when first opened
        self._tabs = TabbedContent(initial=first.name)
        self._title_width = 0
        self._has_painted = False
        self.may_change_first_view = True  # until the user has pressed a key

    async def settle_on_first_view(self, state: ClusterState) -> None:
        """Moves to the first view, if the sources' first answers have shown it to be another."""
        tab, view = first_place(state, bool(self.choices.filter))
        if self.may_change_first_view and tab is not self.pane.tab:
            await self._show_tab(tab)
            self.pane.arrangement = self.pane.arrangement_of(view)
        if state.local.gpus and state.settings.tab != "mine":
            self.may_change_first_view = False

    async def _show_tab(self, tab: Tab) -> None:
        self._tabs.active = tab.name
        await self.on_tabbed_content_tab_activated()

    async def answer(self, question: Question) -> None:
        """Opens the view that answers the question, filtered and arranged for it."""
        tab = tab_named(question.tab)
        if question.view == "mine":
            tab = tab_with_my_runs(self.state) or tab
        self._set_filter(parse_filter(question.filter, self.state.me))
        self._choose(all_users=bool(question.group_by))
        if question.group_by:
            self._set_history_window("last month")
        await self._show_tab(tab)
        self.pane.open_view(tab.view(question.view))
        arrangement = self.pane.arrangement
        group_by = question.group_by or arrangement.view.group_by
        self.pane.arrangement = arrangement._replace(group_by=group_by, sort=question.sort)

    def compose_body(self) -> ComposeResult:
        yield Label(BRAND, id="brand")
        with self._tabs:
            for tab, label in zip(TABS, _labels(short=False), strict=True):
                with TabPane(label, id=tab.name):
                    if tab is self.pane.tab:
                        yield self.pane.data_bind(MainScreen.state, MainScreen.scope)

    def on_mount(self) -> None:
        self.query_one(Tabs).can_focus = False
        self.set_focus(self.pane.table)
        self._fit_titles()  # before the first layout, which spares a second one

    def on_resize(self) -> None:
        self._fit_titles()

    def _fit_titles(self) -> None:
        """Fits the tab bar to the width: it drops the brand first, then shortens the titles."""
        width = self.app.size.width
        room = width - len("  DEMO ") if self.state.demo else width
        labels = _labels(short=_width(_labels(short=False)) > room)
        for tab, label in zip(TABS, labels, strict=True):
            if (widget := self._tabs.get_tab(tab.name)).label_text != label:
                widget.label = label
        spare = width - _width(labels) - CLOCK_WIDTH - len(self.state.hostname)
        brand_width = len(BRAND) if spare > len(BRAND) else 0
        # Set directly, since changing a CSS class would restyle every widget below it.
        self.query_one("#brand").display = bool(brand_width)
        self.query_one(Tabs).styles.padding = 0, 0, 0, brand_width
        self._title_width = _width(labels) + brand_width

    @property
    def title_width(self) -> int:
        return self._title_width

    @property
    def job(self) -> Job | None:
        return self.pane.job if self.choices.draft is None else None

    @property
    def job_row(self) -> JobRow | None:
        row = self.pane.row if self.job else None
        return row if isinstance(row, JobRow) else super().job_row

    @property
    def subject_of_a_look(self) -> Job | int | None:
        is_typing = self.choices.draft is not None
        return None if is_typing else super().subject_of_a_look or my_pid(self.pane.row, self.state)

    def requests(self, state: ClusterState) -> Sequence[Request]:
        needs = self.pane.view.needs(state, self.scope)
        return needs.requests if self._has_painted else needs.first_requests

    def status(self) -> Cell:
        return ages(self.pane.view.sources(self.state, self.scope), self.state.now, self.size.width)

    def watch_missing(self) -> None:
        """Dims the tabs that have nothing to show on this machine."""
        for tab in TABS:
            is_empty = empty_views(tab, self.state) == tab.view_names
            self._tabs.get_tab(tab.name).set_class(is_empty, "-empty")

    def draw_body(self) -> None:
        self.missing = missing_sources(self.state)
        histories = self.state.snapshots.of(roles.HISTORY, self.scope.history).values()
        is_partial = any(snapshot.progress is not None for snapshot in histories)
        is_shown = self.pane.view.window == "history"
        self.history_is_loading = is_partial and is_shown and not self.choices.history_is_stopped

    def watch_polling(self) -> None:
        super().watch_polling()
        if not self._has_painted:
            self.call_after_refresh(self._note_paint)

    def _note_paint(self) -> None:
        self._has_painted = True
        self.post_message(RequestsChanged())

    def on_requests_changed(self) -> None:
        self.draw()

    def watch_choices(self, choices: Choices) -> None:
        self.scope = choices.scope(self.state.me)
        self.call_after_refresh(self.post_message, RequestsChanged())

    def _choose(self, **changes: Any) -> None:
        self.choices = self.choices._replace(**changes)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.choices.draft is not None:
            return False
        match action:
            case "clear_filter":
                is_set = self.choices.filter or self.pane.table.marks or self._points_at_the_past
                return bool(is_set or self.history_is_loading)
            case "move_time":
                return self.pane.view.window == "timeline"
            case "pick_window":
                return self.pane.view.window in ("timeline", "history")
            case "pick_plan":
                return self.pane.view.window == "plan"
            case "pick_metric":
                return self.pane.view.window == "metric"
            case "all_users":
                return self.pane.view.window == "history"
        return True

    # The tabs.

    def action_open_tab(self, name: str) -> None:
        self._tabs.active = name

    def action_next_tab(self, step: int) -> None:
        self._tabs.active = TABS[(TABS.index(self.pane.tab) + step) % len(TABS)].name

    async def on_tabbed_content_tab_activated(self) -> None:
        tab = tab_named(self._tabs.active)
        if tab is self.pane.tab:
            return
        self.pane.is_shown = False
        if tab.name not in self._panes:
            pane = self._panes[tab.name] = InteractivePane(tab, self.state, self.scope)
            await self._tabs.get_pane(tab.name).mount(
                pane.data_bind(MainScreen.state, MainScreen.scope)
            )
        self.pane = self._panes[tab.name]
        self.pane.is_shown = True
        if self.choices.draft is None:
            self.set_focus(self.pane.table)
        self.post_message(RequestsChanged())

    def action_toggle_page(self) -> None:
        self._choose(hides_page=not self.choices.hides_page)

    # The filter.

    def _set_filter(self, wanted: Filter) -> None:
        self._choose(filter=wanted, draft=None, history_is_stopped=False)

    async def action_edit_filter(self) -> None:
        from gpuview.ui.widgets.filter_editor import FilterEditor

        self._choose(draft=self.choices.filter)
        await self.mount(FilterEditor(self.choices.filter, self.state.me), after=self._tabs)

    def on_filter_editor_changed(self, event: "FilterEditor.Changed") -> None:
        if self.choices.draft is not None:
            self._choose(draft=event.draft)

    def on_filter_editor_submitted(self, event: "FilterEditor.Submitted") -> None:
        self._close_editor(event.filter)

    def on_prompt_cancelled(self) -> None:
        self._close_editor(self.choices.filter)

    def _close_editor(self, wanted: Filter) -> None:
        self._set_filter(wanted)
        self.set_focus(self.pane.table)
        self.remove_children("FilterEditor")

    def on_interactive_pane_narrowed(self, event: InteractivePane.Narrowed) -> None:
        if event.field in TIME_GROUPINGS:
            first, last = days_of(event.field, event.values[0])
            self._set_history_window(f"{first}..{last}")
        else:
            self._set_filter(self.choices.filter.with_term(event.field, *event.values))

    def action_pick_user(self) -> None:
        from gpuview.ui.dialogs.picker import pick

        me = self.state.me
        table = self.pane.view.table
        names = {user for _, queue in self.state.schedule.queues() for user in queue.by_user}
        names.update(
            user for row in self.pane.selection.everything for user in table.values(row, "user")
        )
        choices = {me: "you"} | dict.fromkeys(sorted(names - {me}), "")
        pick(self.app, "User", choices, self._filter_by_user, other=_user_name)

    def action_only_mine(self) -> None:
        if self.choices.filter.wanted("user") == (self.state.me,):
            self._filter_by_user()
        else:
            self._filter_by_user(self.state.me)

    def _filter_by_user(self, *users: str) -> None:
        self._set_filter(self.choices.filter.with_term("user", *users))

    def action_clear_filter(self) -> None:
        if self.history_is_loading:
            self._choose(history_is_stopped=True)
        elif self._points_at_the_past:
            self._choose(timeline_cursor=None)
        else:
            self.pane.table.marks = frozenset()
            self._set_filter(Filter())

    # The time windows.

    @property
    def _points_at_the_past(self) -> bool:
        return self.pane.view.window == "timeline" and self.choices.timeline_cursor is not None

    def action_move_time(self, direction: int) -> None:
        self.choices = self.choices.with_cursor_moved(direction, self.state.now)

    def action_pick_window(self) -> None:
        from gpuview.ui.dialogs.picker import pick

        def valid_window(text: str) -> str:
            parse_window(text, self.state.now)  # raises ValueError
            return text

        if self.pane.view.window == "timeline":
            pick(
                self.app,
                "Last",
                dict.fromkeys(WINDOWS, ""),
                lambda name: self._choose(timeline_s=WINDOWS[name], timeline_cursor=None),
            )
        else:
            hint = "choose, or type a range such as 2026-03-01..2026-03-15"
            pick(
                self.app,
                "Time",
                dict.fromkeys(NAMED_WINDOWS, ""),
                self._set_history_window,
                valid_window,
                hint,
            )

    def action_pick_metric(self) -> None:
        from gpuview.ui.dialogs.picker import pick

        names = dict.fromkeys(metric_names(self.pane.selection.everything), "")
        pick(self.app, "Metric", names, lambda name: self._choose(metric=name))

    def action_pick_plan(self) -> None:
        from gpuview.ui.dialogs.plan import pick_plan

        pick_plan(
            self.app,
            self.state,
            lambda subject, options: self._choose(plan_subject=subject, plan_options=options),
        )

    def _set_history_window(self, text: str) -> None:
        start, end = parse_window(text, self.state.now)
        self._choose(history_window=HistoryQuery(start=start, end=end), history_is_stopped=False)

    def action_all_users(self) -> None:
        """Switches the history between all users and me.

        Any user: term is removed from the filter, since it would keep the history to that user.
        """
        wanted = self.choices.filter
        all_users = bool(wanted.wanted("user")) or not self.choices.all_users
        self._choose(filter=wanted.with_term("user"), all_users=all_users, history_is_stopped=False)

    def resume_history(self) -> None:
        self._choose(history_is_stopped=False)


def _labels(short: bool) -> list[str]:
    return [
        f"{number} {tab.short_title if short else tab.title}" for number, tab in enumerate(TABS, 1)
    ]


def _width(labels: Sequence[str]) -> int:
    return sum(len(label) + 2 for label in labels)  # with a tab's padding


def _user_name(typed: str) -> str:
    if set(typed) & set(' ",'):
        raise ValueError("no user has such a name")
    return typed
