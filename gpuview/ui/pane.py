"""Draws one tab: its view's table, and the lines around it."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

from textual.containers import Vertical
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import var
from textual.strip import Strip

from gpuview.analysis.arrays import fold_arrays
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.failures import describe_failure
from gpuview.model.job import Job
from gpuview.tables.column import ALWAYS
from gpuview.tables.selection import Selection, Sort, select
from gpuview.text.cells import Cell, cell, dimmed, fit, plain, wrap, wrap_within
from gpuview.text.page import centred
from gpuview.ui.messages import BugFound, RequestsChanged
from gpuview.ui.pane_changes import Arrangement, Inputs, PaneChange
from gpuview.ui.pane_lines import ViewBar, filter_line
from gpuview.ui.screens.base import NO_STATE
from gpuview.ui.widgets.canvas import Canvas
from gpuview.ui.widgets.row_page import PagePosition, RowPage, place_for
from gpuview.ui.widgets.table import TableContent, VirtualTable
from gpuview.views.needs import ViewSources
from gpuview.views.status import problems, why_no_data
from gpuview.views.tabs import TABS, Tab, empty_views, missing_sources
from gpuview.views.view import RenderContext, Scope, View

LEAST_BELOW = 5  # lines
MAX_PROBLEMS = 2
PROBLEM_LINES = 3
TABLE_FRAME = 2  # its header, and its totals or a blank line
SCREEN_BARS = 2  # the tabs and the status bar
# When little has changed, a table of more than LARGE_TABLE rows is rebuilt only after
# REBUILD_COST_FACTOR times the CPU time that its last build took.
LARGE_TABLE = 200
REBUILD_COST_FACTOR = 500
LONGEST_REBUILD_WAIT_S = 30


class Pane(Vertical):
    """The body of one tab. Its screen sets `state`, `scope` and `is_shown`."""

    state: var[ClusterState] = var(NO_STATE, init=False)
    scope = var(Scope(), init=False)
    is_shown = var(True, init=False)
    arrangement = var[Arrangement](
        lambda: Arrangement(TABS[0].first_view), init=False, bindings=True
    )
    # Which keys work depends on these two.
    job: var[Job | None] = var[Job | None](None, init=False, bindings=True)
    has_rows = var(False, init=False, bindings=True)

    def __init__(self, tab: Tab, state: ClusterState, scope: Scope) -> None:
        self.table = VirtualTable()
        self._top = Canvas()
        self._below = Canvas()
        self._preview = Canvas(id="preview")
        self._filter_line = Canvas()
        self._page = RowPage()
        super().__init__(
            self._top, self.table, self._below, self._page, self._preview, self._filter_line
        )
        self.tab = tab
        self._arrangements: dict[View[Any], Arrangement] = {}
        self.view_was_chosen = False
        self.set_reactive(Pane.state, state)
        self.set_reactive(Pane.scope, scope)
        self.set_reactive(Pane.arrangement, self.arrangement_of(tab.first_view))
        self.selection = Selection(self.view.table, (), (), ())
        self._table_of = cache(partial(View.shown_table, settings=state.settings))
        self._rows: Sequence[Any] = ()  # the selection's, with arrays folded
        self.view_bar = ViewBar(tab.view_names, self.view)
        self._above: Sequence[Cell] = ()
        self._built: Inputs | None = None
        self._lacking: object = None  # the sources and readings, when views were last dimmed
        self._throttled_until = 0.0

    @property
    def view(self) -> View[Any]:
        return self.arrangement.view

    @property
    def next_view(self) -> View[Any]:
        return self.view_after(1)

    def view_after(self, step: int) -> View[Any]:
        names = self.tab.view_names
        return self.tab.view(names[(names.index(self.view.name) + step) % len(names)])

    def arrangement_of(self, view: View[Any]) -> Arrangement:
        """Returns the view's arrangement as the user left it, or else its default one."""
        return self._arrangements.get(view) or Arrangement(view, view.group_by)

    @property
    def row(self) -> Any | None:
        """Returns the row under the cursor, or None if the rows are groups."""
        return None if self.arrangement.group_by else self.table.current

    @property
    def _room(self) -> Size:
        """Returns the pane's size, or an estimate of it before the first layout.

        Drawing that early sets the heights of the parts, which saves a second layout.
        """
        return self.size or self.app.size - (0, SCREEN_BARS)

    @property
    def _has_filter_line(self) -> bool:
        """Returns whether the filter line is shown.

        It appears as soon as the editor opens, so that the table does not jump at the first key.
        """
        return bool(self.scope.filter) or self.scope.is_typing

    @property
    def _has_preview(self) -> bool:
        """Returns whether the preview is shown.

        A row's page replaces it, unless the view has a legend, which the page lacks.
        """
        return bool(self.view.legend) or not self._page.place.is_shown

    @property
    def _row_key(self) -> Hashable:
        content = self.table.content
        return content.table.key(self.table.current) if content and content.rows else None

    def watch_state(self) -> None:
        self.draw()

    def watch_scope(self) -> None:
        self.draw()

    def watch_is_shown(self) -> None:
        self.draw()

    def watch_arrangement(self, old: Arrangement, new: Arrangement) -> None:
        self._arrangements[new.view] = new
        if not self.is_shown:  # it is not drawn now, and no key may act on the old rows
            self._drop_rows([])
        self.draw()
        if new.view is not old.view:
            self._tell_app(RequestsChanged())

    def _tell_app(self, message: Message) -> None:
        """Posts a message that bubbles up to the app.

        The sender is set because a watcher may run in the screen's task, and a message stops
        bubbling at its sender.
        """
        self.post_message(message.set_sender(self))

    def on_mount(self) -> None:
        self.table.cursor_moved.subscribe(self, lambda _: self._follow_cursor(), immediate=True)
        self.draw()

    def on_resize(self) -> None:
        self.draw()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Draws nothing.

        The children cover the pane, and Textual would crop even blank lines to fit around them.
        """
        return []

    def _follow_cursor(self) -> None:
        self._guarded(self._draw_preview)
        self._guarded(self._draw_page)

    def draw(self) -> None:
        if self.is_shown and self.is_attached:
            self._guarded(self._draw)

    def _guarded(self, draw: Callable[[], None]) -> None:
        """Calls `draw`, and shows any bug in place of the view, so other tabs keep working."""
        try:
            draw()
        except Exception as error:
            lines = wrap(cell(describe_failure(error), "bad"), self._room.width - 2)
            self._drop_rows([(), *_indented(lines, self._room.width - 2)])
            self.view_bar = ViewBar(self.tab.view_names, self.view)
            self._top.show([cell(" ") + self.view_bar.line(self._room.width - 2)])
            self._tell_app(BugFound(describe_failure(error)))

    def _drop_rows(self, message: Sequence[Cell]) -> None:
        self._built = None
        self.has_rows = False
        self.job = None
        self.selection = Selection(self.view.table, (), (), ())
        self.table.show_message(message)
        self._page.move_to(PagePosition())

    def _render_context(self) -> RenderContext:
        room = self._room
        height = room.height - 1 if self._has_filter_line else room.height
        width = max(1, room.width - 2)
        colour = not self.app.no_color
        by = self.arrangement.group_by
        return RenderContext(self.state, self.scope, width, height, colour, by)

    def _draw(self) -> None:
        context = self._render_context()
        sources = self.view.sources(self.state, self.scope)
        if sources.are_absent and self.view.skipped_without_sources and not self.view_was_chosen:
            self.arrangement = self.arrangement_of(self.next_view)
            return
        has_rows = bool(self.selection.everything) or why_no_data(sources) is None
        still_loading = not self.scope.history_is_stopped
        listed = islice(problems(self.state, sources, has_rows, still_loading), MAX_PROBLEMS)
        width = self._beside_page(context).width
        problem_lines = [
            line for each in listed for line in wrap_within(each, width, PROBLEM_LINES)
        ]
        change = PaneChange(
            self._built, Inputs(self.arrangement, context, sources, len(problem_lines))
        )
        is_throttled = time.monotonic() < self._throttled_until
        if change.is_urgent or (change.has_newer_data and not is_throttled):
            cpu_before = time.thread_time()
            self._rebuild(change)
            cost_s = time.thread_time() - cpu_before
            wait_s = min(REBUILD_COST_FACTOR * cost_s, LONGEST_REBUILD_WAIT_S)
            is_large = len(self.selection.everything) > LARGE_TABLE
            self._throttled_until = time.monotonic() + wait_s if is_large else 0
        width = self._beside_page(context).width
        lines = [self.view_bar.line(width), *problem_lines, *self._above]
        self._top.show(_indented(lines, width))

    def _beside_page(self, context: RenderContext) -> RenderContext:
        return context._replace(width=max(1, context.width - self._page.place.width))

    def _rebuild(self, change: PaneChange) -> None:
        inputs = change.after
        self._select(inputs)
        is_stale = "stale" in inputs.sources.statuses
        place_before = self._page.place
        key_before = self._row_key
        row_before = self.row
        context, room = self._share_out_room(change, is_stale)
        page_stays = place_before == self._page.place
        is_routine = page_stays and change.is_only_of_local_figures
        # Processes are read half as often as GPUs, and the lines below wait for them.
        if not (is_routine and all(source.serves(roles.LOCAL_GPUS) for source in change.sources)):
            has_room = self._rows and room > 2 * LEAST_BELOW
            height = max(LEAST_BELOW, room - len(self._rows) - 1) if has_room else 0
            self._draw_below(context._replace(height=height), is_stale)
        self._built = inputs
        self._load_table(inputs.sources, context._replace(height=room))
        self._draw_preview()
        if is_routine:
            page_holds = self._row_key == key_before
        else:
            page_holds = page_stays and change.is_only_of_filter and self.row is row_before
        if not page_holds or self._page.is_old:
            self._draw_page()
        by = self.arrangement.group_by
        self._filter_line.show(
            [filter_line(self.view, by, self.selection, context)] if self._has_filter_line else []
        )

    def _share_out_room(self, change: PaneChange, is_stale: bool) -> tuple[RenderContext, int]:
        """Places the row's page and builds the lines above the table.

        Returns the context with the width that is left, and the number of lines that are left.
        """
        view = self.view
        rows = self._rows
        whole = change.after.context
        has_page = view.page and rows and not (self.arrangement.group_by or self.scope.hides_page)
        place = place_for(view, whole, spare_lines=0) if has_page else PagePosition()
        context = whole._replace(width=max(1, whole.width - place.width))
        if not change.is_only_of_order:
            self._sum_up(context, is_stale)
        room = context.height - 1 - change.after.problem_count - len(self._above)
        if has_page:
            spare = room - len(rows) - TABLE_FRAME - (view.preview_height if view.legend else 0)
            place = place_for(view, whole, spare)
        self._page.move_to(place)
        return context, room - place.height - (view.preview_height if self._has_preview else 0)

    def _load_table(self, sources: ViewSources, context: RenderContext) -> None:
        view, group_by, sort, _ = self.arrangement
        table = self.selection.table
        rows = self._rows
        stale = [source for source, each in sources.required.items() if each.status == "stale"]

        def is_stale(row: object) -> bool:
            if not stale or not view.row_source or group_by:
                return bool(stale)
            origin = view.row_source(row)
            return any(source.answers(origin) for source in stale)

        footer = table.footer(rows) if table.footer and len(rows) > 1 else None
        why_empty = () if rows else self._why_empty(sources)
        message = centred(why_empty, context.width + 2, context.height) if why_empty else ()
        hidden = self.view_bar.moved_up(context.width) - {sort.key}
        self.table.load(
            TableContent(table, rows, sort, self.state.me, is_stale, footer, message, hidden)
        )
        self.has_rows = bool(rows)

    def _sum_up(self, context: RenderContext, is_stale: bool) -> None:
        view = self.view
        matched = self.selection.matched
        summary = view.summary(matched, context) if view.summary else ()
        shared = self.selection.table.shared_by(self.selection.rows)
        # Asking every view for its needs is costly, and what a machine lacks seldom changes.
        lacking = missing_sources(self.state), bool(self.state.jobs.readings)
        empty = (
            self.view_bar.empty if lacking == self._lacking else empty_views(self.tab, self.state)
        )
        self._lacking = lacking
        self.view_bar = ViewBar(
            self.tab.view_names, view, self.arrangement.group_by, summary, shared, empty
        )
        self._above = _dimmed(view.above(matched, context) if view.above else (), is_stale)

    def _select(self, inputs: Inputs) -> None:
        view, group_by, sort, unfolded = inputs.arrangement
        everything = view.rows(self.state, self.scope)
        built = self._built
        is_same_choice = built and (built.arrangement, built.context.scope) == (
            inputs.arrangement,
            self.scope,
        )
        capacity = view.capacity(self.state, self.scope)
        is_same_capacity = built and capacity is view.capacity(built.context.state, self.scope)
        if everything is self.selection.everything and is_same_choice and is_same_capacity:
            return
        table = self._table_of(view).with_priorities({sort.key: ALWAYS} if sort.key else {})
        self.selection = select(table, everything, self.scope.filter, sort, group_by, capacity)
        self._rows = self.selection.rows
        if view.folds_arrays and not group_by:
            self._rows = fold_arrays(self._rows, unfolded, by_task=sort == Sort())

    def _draw_below(self, context: RenderContext, is_stale: bool) -> None:
        lines: list[Cell] = []
        if self.view.below:
            lines = _padded(self.view.below(self.selection.matched, context), context.height)
        self._below.show(_indented(_dimmed(lines, is_stale), context.width))

    def _draw_preview(self) -> None:
        view = self.view
        row = self.row
        context = self._beside_page(self._render_context())
        self.job = view.job(row, self.state) if view.job and row is not None else None
        lines: list[Cell] = []
        if view.preview and row is not None and self._has_preview:
            told = list(filter(plain, view.preview(row, context)))
            lines = [part for line in told for part in wrap_within(line, context.width, 2)]
            lines = _padded(lines, max(len(lines), view.preview_height))
        self._preview.show(_indented(lines, context.width))

    def _draw_page(self) -> None:
        page = self.view.page
        row = self.row
        content = self.table.content
        if page and row is not None and content and self._page.place.is_shown:
            # Beside the table, it reaches down past the filter's line.
            context = self._render_context()._replace(height=self._room.height)
            self._page.draw(page, row, context, content.is_stale(row))

    def _why_empty(self, sources: ViewSources) -> list[Cell]:
        view = self.view
        wanted = self.scope.filter
        if lines := why_no_data(sources):
            if not sources.are_absent:
                return lines
            if view.without_sources:
                return [cell(view.without_sources)]
            if not self.next_view.sources(self.state, self.scope).are_absent:
                lines += (), cell(f"v shows the '{self.next_view.name}' view.")
            return lines
        is_narrowed = view.acts_on == "job" and not (view.window or self.scope.queue.is_whole)
        if not self.selection.everything and not is_narrowed:
            empty = view.empty
            return [cell(empty if isinstance(empty, str) else empty(self.state, self.scope))]
        mistake = view.check_filter and view.check_filter(self.state, wanted)
        why = mistake or view.nothing_matches(self.selection, self.state, self.scope)
        return [cell(why), cell("Esc clears the filter.", "dim")]


def _indented(lines: Sequence[Cell], width: int) -> list[Cell]:
    return [cell(" ") + fit(line, width) for line in lines]


def _padded(lines: Sequence[Cell], height: int) -> list[Cell]:
    return [*lines[:height], *[()] * (height - len(lines))]


def _dimmed(lines: Sequence[Cell], is_stale: bool) -> Sequence[Cell]:
    return [dimmed(line) for line in lines] if is_stale else lines
