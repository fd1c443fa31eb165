"""The keys that act on a tab's rows."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from textual.binding import Binding, BindingType

from gpuview.model.dates import NAMED_WINDOWS, parse_window
from gpuview.model.history import HistoryQuery
from gpuview.model.job import Job
from gpuview.model.readings import WINDOWS
from gpuview.tables.table import Sort
from gpuview.ui.pane import Pane
from gpuview.ui.screen import app_of
from gpuview.ui.views.view import Tab
from gpuview.ui.widgets.table import VirtualTable

if TYPE_CHECKING:
    from gpuview.ui.main_screen import MainScreen

NATURAL_ORDER, NO_GROUPS = "default", "nothing"


class TabPane(Pane):
    """Dialogs are imported when they are first opened, to keep the start light."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "next_view", "view", tooltip="next view of this tab"),
        Binding("enter", "open", "details", tooltip="details; unfold an array; open a group"),
        Binding("f", "filter_job", "filter to this row's job", show=False),
        Binding("s", "sort", "sort", tooltip="sort by a column"),
        Binding("S", "reverse", "reverse the order", show=False),
        Binding("g", "group", "group", tooltip="group, with totals"),
        Binding("l", "log", "log", tooltip="the job's log"),
        Binding("w", "watch", "watch", tooltip="watch my job's GPUs live"),
        Binding("t", "window", "time", tooltip="choose the time window"),
        Binding("a", "all_users", "all", tooltip="all users' history, or mine again"),
        Binding("e", "export", "export", tooltip="export these rows as CSV or JSON"),
        Binding("space", "mark", "mark this row", show=False),
        Binding("x", "act", "act", tooltip="signal, cancel, hold or release the marked rows"),
        Binding("y", "copy", "copy the id, or a node's srun options", show=False),
    ]

    def __init__(self, tab: Tab, main: "MainScreen") -> None:
        super().__init__(tab)
        self._main = main

    @property
    def job(self) -> Job | None:
        if not self.view.job or self.row is None:
            return None
        return self.view.job(self.row, app_of(self).world)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        has_row = self.row is not None
        acts = has_row and bool(self.view.acts_on and app_of(self).actions)
        return {
            "next_view": len(self.tab.views) > 1,
            "open": bool(self.table.rows),
            "filter_job": has_row and bool(self._job_ids()),
            "sort": bool(self.table.rows),
            "reverse": bool(self.table.rows),
            "group": bool(self.table.rows and self.view.table.groupings),
            "log": self.job is not None,
            "watch": app_of(self).can_watch(self.job),
            "window": self.view.window is not None,
            "all_users": self.view.window == "history",
            "export": bool(self.table.rows),
            "mark": acts,
            "act": acts,
            "copy": has_row,
        }.get(action, True)

    def on_resize(self) -> None:
        self._main.redraw()

    def on_virtual_table_moved(self) -> None:
        self._main.redraw()  # other keys may work on this row

    def action_next_view(self) -> None:
        self.view, self.view_chosen = self.next_view, True
        self._main.changed()

    async def on_virtual_table_opened(self) -> None:
        await self.action_open()

    async def action_open(self) -> None:
        from gpuview.ui.dialogs.details import Details

        arranged, row = self.arrangement, self.table.current
        if row is None:
            return
        if arranged.by:
            self._open_group(arranged.by, row.name)
        elif isinstance(row, Job) and row.members:
            arranged.opened ^= {row.id}
            self._main.changed()
        else:
            await self.app.push_screen(Details(self.view, row))

    def _open_group(self, field: str, name: str | None) -> None:
        """Show the rows that the group is made of."""
        main = self._main
        if self.view.by:
            self.view = self.tab.views[0]
        self.arrangement.by, self.arrangement.sort = None, Sort()
        if field == "day" and name:
            start, end = parse_window(f"{name}..{name}", app_of(self).world.now)
            main.set_history(HistoryQuery(start=start, end=end), main.all_users)
        else:
            main.set_filter(main.filter.with_term(field, *name.split(",")) if name else main.filter)

    def _job_ids(self) -> list[str]:
        return [
            job_id.partition("_[")[0]
            for job_id in self.view.table.values(self.row, "job")
            if job_id[0].isdecimal()
        ]

    def action_filter_job(self) -> None:
        self._main.set_filter(self._main.filter.with_term("job", *self._job_ids()))

    async def _pick(
        self,
        title: str,
        choices: Mapping[str, str],
        then: Callable[[str], None],
        **typed: Any,
    ) -> None:
        from gpuview.ui.dialogs.picker import Picker

        def picked(choice: str | None) -> None:
            if choice is not None:
                then(choice)
                self._main.changed()

        await self.app.push_screen(Picker(title, choices, **typed), picked)

    async def action_sort(self) -> None:
        shown = [c for c in self.selection.table.columns if c.priority is not None and c.sortable]
        keys = {column.heading: column.key for column in shown}
        choices = {column.heading: column.help for column in shown} | {
            NATURAL_ORDER: "The usual order"
        }
        await self._pick("Sort by", choices, lambda heading: self._sort(Sort(keys.get(heading))))

    def action_reverse(self) -> None:
        self._sort(self.arrangement.sort._replace(reverse=not self.arrangement.sort.reverse))

    def on_virtual_table_heading_clicked(self, event: VirtualTable.HeadingClicked) -> None:
        self._sort(Sort(event.key, reverse=self.arrangement.sort == Sort(event.key)))

    def _sort(self, sort: Sort) -> None:
        self.arrangement.sort = sort
        self._main.changed()

    async def action_group(self) -> None:
        def group_by(field: str) -> None:
            self.arrangement.by = None if field == NO_GROUPS else field
            self.arrangement.sort = Sort()

        others = [field for field in self.view.table.groupings if field != self.arrangement.by]
        fields = [NO_GROUPS, *others] if self.arrangement.by and not self.view.by else others
        await self._pick("Group by", dict.fromkeys(fields, ""), group_by)

    async def action_log(self) -> None:
        from gpuview.ui.dialogs.log import LogScreen

        if job := self.job:
            await self.app.push_screen(LogScreen(job.members[0] if job.members else job))

    async def action_watch(self) -> None:
        await app_of(self).watch_job(self.job)

    async def action_window(self) -> None:
        app, main = app_of(self), self._main
        if self.view.window == "timeline":
            choices = dict.fromkeys(WINDOWS, "")
            await self._pick(
                "Last", choices, lambda name: app.poller.amend(timeline_s=WINDOWS[name])
            )
            return

        def choose(name: str) -> None:
            start, end = parse_window(name, app.world.now)
            main.set_history(HistoryQuery(start=start, end=end), main.all_users)

        def typed(text: str) -> str:
            parse_window(text, app.world.now)
            return text

        hint = "choose, or type a range such as 2026-03-01..2026-03-15"
        await self._pick("Time", dict.fromkeys(NAMED_WINDOWS, ""), choose, other=typed, hint=hint)

    def action_all_users(self) -> None:
        """A user: term is the scope while it stands, so it has to go."""
        main = self._main
        narrowed, main.filter = main.filter.wanted("user"), main.filter.with_term("user")
        main.set_history(main.history, bool(narrowed) or not main.all_users)

    async def action_export(self) -> None:
        from gpuview.ui.export import export

        await export(app_of(self), self.tab.name, self.selection)

    def action_mark(self) -> None:
        self.table.toggle_mark()

    async def action_act(self) -> None:
        from gpuview.ui import actions

        ask = actions.signal_processes if self.view.acts_on == "process" else actions.control_jobs
        await ask(app_of(self), self.table.marked or [self.row], self.table.marks.clear)

    def action_copy(self) -> None:
        text = self.view.copy(self.row)
        self.app.copy_to_clipboard(text)
        self.notify(text, title="Copied", timeout=3, markup=False)
