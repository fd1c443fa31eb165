"""The keys that act on a tab's rows. Dialogs are imported when they are first opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from gpuview.model.job import JobRow
from gpuview.tables.selection import Sort
from gpuview.tables.table import Names
from gpuview.ui.pane import Pane
from gpuview.ui.widgets.table import VirtualTable
from gpuview.views.view import View

DEFAULT_ORDER = "default"
NO_GROUPS = "nothing"


class InteractivePane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "next_view(1)", "view", tooltip="next view of this tab"),
        Binding("V", "next_view(-1)", "previous view", show=False),
        Binding("enter", "open", "details", tooltip="details; unfold an array; open a group"),
        Binding("n", "to_trouble(1)", "trouble", tooltip="next row in trouble"),
        Binding("N", "to_trouble(-1)", "previous row in trouble", show=False),
        Binding("f", "filter_job", "filter to this row's job", show=False),
        Binding("s", "sort", "sort", tooltip="sort by a column"),
        Binding("S", "reverse", "reverse the order", show=False),
        Binding("g", "group", "group", tooltip="group, with totals"),
        Binding("e", "export", "export", tooltip="export these rows as CSV or JSON"),
        Binding("space", "mark", "mark this row", show=False),
        Binding("x", "act", "act", tooltip="cancel, requeue, change or signal the marked rows"),
        Binding("D", "compare", "compare", tooltip="what differs between the marked jobs"),
        Binding("y", "copy", "copy the id, or the options", show=False),
    ]

    @dataclass
    class Narrowed(Message):
        """Asks the screen to show only the rows whose `field` has one of these values."""

        field: str
        values: Sequence[str]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "next_view":
                return len(self.tab.view_names) > 1
            case "open" | "sort" | "reverse" | "export":
                return self.has_rows
            case "group":
                return self.has_rows and bool(self.view.table.groupings)
            case "to_trouble":
                return self.has_rows and self.selection.table.trouble is not None
            case "filter_job":
                return self.row is not None and bool(self._job_ids())
            case "compare":
                return self.view.acts_on == "job" and len(self.table.marks) > 1
            case "mark":  # marked jobs can be compared, also where nothing may be done to them
                is_useful = self.view.acts_on == "job" or not self.state.settings.read_only
                return self.row is not None and bool(self.view.acts_on) and is_useful
            case "act":
                return (
                    self.row is not None
                    and bool(self.view.acts_on)
                    and not self.state.settings.read_only
                )
            case "copy":
                return self.row is not None and self.view.copy is not None
        return True

    def _rearrange(self, **changes: Any) -> None:
        self.arrangement = self.arrangement._replace(**changes)

    def action_next_view(self, step: int) -> None:
        self.open_view(self.view_after(step))

    def on_click(self, event: events.Click) -> None:
        x, y = event.screen_offset - self.region.offset
        if y == 0 and (name := self.view_bar.name_at(x - 1)):
            self.open_view(self.tab.view(name))

    def open_view(self, view: View[Any]) -> None:
        self.view_was_chosen = True
        self.arrangement = self.arrangement_of(view)

    def action_to_trouble(self, direction: int) -> None:
        if not self.table.step_to_trouble(direction):
            self.notify("No row here is marked as being in trouble.", timeout=3)

    def on_virtual_table_opened(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        from gpuview.ui.screens.details import DetailsScreen

        view = self.view
        row = self.table.current
        if row is None:
            return
        if self.arrangement.group_by:
            self._open_group(self.arrangement.group_by.split(","), row.names)
        elif isinstance(row, JobRow) and row.members:
            self._rearrange(unfolded=self.arrangement.unfolded ^ {row.job.key})
        elif isinstance(row, JobRow) and row.sweep and row.curves:
            from gpuview.ui.screens.runs import CurvesScreen

            rows = (
                x for x in self.selection.everything if x.sweep and x.sweep.sweep == row.sweep.sweep
            )
            self.app.push_screen(CurvesScreen(self.state, list(rows), row, row.sweep.metric))
        elif view.page:
            self.app.push_screen(DetailsScreen(self.state, self.scope, view, view.page, row))

    def _open_group(self, fields: Sequence[str], names: Names) -> None:
        """Shows the group's rows, in the same order if they have that figure too.

        If this view shows only totals, the rows are opened in the tab's first view.
        """
        view = self.tab.first_view if self.view.group_by else self.view
        sort = self.arrangement.sort
        sort = sort if view.table.column(sort.key) and sort.key not in fields else Sort()
        self.arrangement = self.arrangement_of(view)._replace(group_by=None, sort=sort)
        for field, name in zip(fields, names, strict=False):
            if name:
                self.post_message(self.Narrowed(field, name.split(",")))

    def _job_ids(self) -> list[str]:
        job_ids = self.view.table.values(self.row, "job")
        return [job_id.partition("_[")[0] for job_id in job_ids if job_id[0].isdecimal()]

    def action_filter_job(self) -> None:
        self.post_message(self.Narrowed("job", self._job_ids()))

    def action_sort(self) -> None:
        from gpuview.ui.dialogs.picker import pick

        shown = [c for c in self.selection.table.columns if c.priority is not None and c.sortable]
        keys = {column.heading: column.key for column in shown}
        choices = {column.heading: column.help for column in shown} | {
            DEFAULT_ORDER: "The usual order"
        }
        pick(
            self.app,
            "Sort by",
            choices,
            lambda heading: self._rearrange(sort=Sort(keys.get(heading))),
        )

    def action_reverse(self) -> None:
        sort = self.arrangement.sort
        self._rearrange(sort=sort._replace(reverse=not sort.reverse))

    def on_virtual_table_heading_clicked(self, event: VirtualTable.HeadingClicked) -> None:
        self._rearrange(sort=Sort(event.key, reverse=self.arrangement.sort == Sort(event.key)))

    def action_group(self) -> None:
        from gpuview.ui.dialogs.picker import pick

        def group_by(field: str) -> None:
            self._rearrange(group_by=None if field == NO_GROUPS else field, sort=Sort())

        fields = [
            field for field in self.view.table.groupings if field != self.arrangement.group_by
        ]
        if self.arrangement.group_by and not self.view.group_by:
            fields.insert(0, NO_GROUPS)

        def two_fields(typed: str) -> str:
            self.view.table.grouping_fields(by := typed.lower().replace(" ", ""))
            return by

        hint = "choose, or type two with a comma"
        pick(self.app, "Group by", dict.fromkeys(fields, ""), group_by, two_fields, hint)

    def action_export(self) -> None:
        from gpuview.ui.export import choose_export

        # A file has all columns in their usual order, whichever ones the user has chosen to see.
        table = self.selection.table if self.arrangement.group_by else self.view.table
        sources = self.view.sources(self.state, self.scope)
        choose_export(self, self.tab.name, table, self.selection.rows, self.state, sources)

    def action_mark(self) -> None:
        self.table.toggle_mark()
        self.refresh_bindings()

    def action_compare(self) -> None:
        from gpuview.ui.screens.runs import CompareScreen

        if marked := self.table.marked:
            self.app.push_screen(CompareScreen(self.state, marked))

    def action_act(self) -> None:
        from gpuview.ui.actions import signal_processes
        from gpuview.ui.job_actions import JobDialogs

        rows: Sequence[Any] = self.table.marked or [self.row]
        if self.view.acts_on == "process":
            signal_processes(self, rows)
        else:
            JobDialogs(self, rows, self.state).open()

    def on_action_confirmed(self) -> None:
        self.table.marks = frozenset()

    def action_copy(self) -> None:
        if self.view.copy:
            text = self.view.copy(self.row)
            self.app.copy_to_clipboard(text)
            self.notify(f"Copied {text}", timeout=3, markup=False)
