"""One tab on screen: its view's rows, and what stands around them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from textual.app import ComposeResult
from textual.containers import Vertical

from gpuview.analysis.jobs import fold_arrays
from gpuview.model.polling import policies
from gpuview.model.world import World
from gpuview.tables.catalogue import as_configured
from gpuview.tables.filter import Filter
from gpuview.tables.table import Selection, Sort, gpu_pids, select
from gpuview.text.cells import Cell, cell, fit, join, plain, spread, toned, wrap
from gpuview.ui.screen import app_of
from gpuview.ui.status import troubles, why_no_data
from gpuview.ui.text import centred
from gpuview.ui.views.cluster import CLUSTER
from gpuview.ui.views.node import NODE
from gpuview.ui.views.view import Scene, Tab, View
from gpuview.ui.widgets.canvas import Canvas
from gpuview.ui.widgets.table import Content, VirtualTable

LEAST_BELOW = 5
SLOW_REBUILD_S = 0.03
SLOW_REBUILD_EVERY_S = 30


@dataclass
class Arrangement:
    """How the user has arranged one view."""

    sort: Sort = field(default_factory=Sort)
    by: str | None = None
    opened: frozenset[str] = frozenset()  # arrays


class Pane(Vertical):
    def __init__(self, tab: Tab) -> None:
        super().__init__()
        self.tab = tab
        self.view: View[Any] = tab.views[0]
        self.view_chosen = False
        self.table = VirtualTable()
        self.selection = Selection(self.view.table, (), (), 0)
        self._top, self._below, self._preview = Canvas(), Canvas(), Canvas(id="preview")
        self._arrangements = {view: Arrangement(by=view.by) for view in tab.views}
        self._scene: Scene | None = None
        self._built_from: tuple[object, object] = (None, None)
        self._next_local_rebuild = 0.0
        self._selected: tuple[object, object, Sequence[Any]] = (None, None, ())
        self._below_for: object = None
        self._summary: Cell = ()
        self._above: list[Cell] = []

    def compose(self) -> ComposeResult:
        yield from (self._top, self.table, self._below, self._preview)

    @property
    def arrangement(self) -> Arrangement:
        return self._arrangements[self.view]

    @property
    def next_view(self) -> View[Any]:
        views = self.tab.views
        return views[(views.index(self.view) + 1) % len(views)]

    @property
    def row(self) -> Any | None:
        """The row under the cursor, unless the rows are groups."""
        return None if self.arrangement.by else self.table.current

    def update(self, world: World, wanted: Filter, loading: bool) -> None:
        try:
            self._update(world, wanted, loading)
        except Exception as error:
            self._built_from, self.table.content = (None, None), None
            self._top.show([cell(" ") + self._view_bar(self.size.width - 2)])
            self.table.paint([(), cell(f" {app_of(self).note_bug(error)}", "bad")])

    def _update(self, world: World, wanted: Filter, loading: bool) -> None:
        if self.view is NODE and world.nvml.status == "absent" and not self.view_chosen:
            self.view = CLUSTER
        width, height = self.size
        scene = Scene(world, wanted, max(1, width - 2), height, not self.app.no_color)
        unwell = list(troubles(world, self.view.table, self._has_data(world), loading))[:2]
        if self._is_outdated(scene, len(unwell)):
            started = time.monotonic()
            self._rebuild(scene, len(unwell))
            slow = time.monotonic() - started > SLOW_REBUILD_S and self.selection.of > 200
            self._next_local_rebuild = started + SLOW_REBUILD_EVERY_S * slow
        self._top.show(_indented([self._view_bar(scene.width), *unwell, *self._above], scene.width))

    def _has_data(self, world: World) -> bool:
        return bool(self.selection.of) or why_no_data(world, self.view.table.needed(world)) is None

    def _is_outdated(self, scene: Scene, trouble_lines: int) -> bool:
        """A large table is not rebuilt each second for the sake of this node's few readings."""
        table, world, rules = self.view.table, scene.world, policies(scene.world.settings)
        side = [name for name in table.fallback + table.uses if rules[name].local]
        main = [world.snapshot(name) for name in table.sources + table.once if name not in side]
        shape = (
            self.view,
            *vars(self.arrangement).values(),
            *scene[1:],
            trouble_lines,
            world.timeline_s,
            world.now // 60,
        )
        built_from = (*shape, *main), [world.snapshot(name) for name in side]
        outdated = built_from[0] != self._built_from[0] or (
            built_from[1] != self._built_from[1] and time.monotonic() >= self._next_local_rebuild
        )
        if outdated:
            self._built_from = built_from
        return outdated

    def _rebuild(self, scene: Scene, trouble_lines: int) -> None:
        view, world, arranged = self.view, scene.world, self.arrangement
        self._scene = scene
        rows = self._select(scene)
        table, _, matched, _ = self.selection
        table = as_configured(table, world.settings) if not arranged.by else table
        stale = {name for name in table.needed(world) if world.snapshot(name).status == "stale"}
        self._summary = view.summary(matched, scene) if view.summary else ()
        self._above = view.above(matched, scene) if view.above else []
        if stale:
            self._above = [toned(line, "stale") for line in self._above]

        room = scene.height - 1 - trouble_lines - len(self._above) - view.preview_height
        height = max(LEAST_BELOW, room - len(rows) - 1) if rows and room > 2 * LEAST_BELOW else 0
        self._draw_below(scene._replace(height=height), bool(stale))

        def is_stale(row: object) -> bool:
            return bool(stale) and (table.origin is None or table.origin(row) in stale)

        footer = table.footer(rows) if table.footer and len(rows) > 1 else None
        placeholder = () if rows else centred(self._why_empty(scene), scene.width + 2, room)
        self.table.load(
            Content(table, rows, arranged.sort, world.me, is_stale, footer, placeholder)
        )
        self._draw_preview()

    def _draw_below(self, scene: Scene, stale: bool) -> None:
        """Processes are drawn at the pace at which they are read, which is half the GPUs'."""
        world, below = scene.world, self.view.below
        made_for = below, *scene[1:], stale, world.processes, world.slurm, gpu_pids(world)
        if made_for != self._below_for:
            lines = below(self.selection.matched, scene) + [()] * scene.height if below else []
            lines = [toned(line, "stale") if stale else line for line in lines[: scene.height]]
            self._below.show(_indented(lines, scene.width))
            self._below_for = made_for

    def _select(self, scene: Scene) -> Sequence[Any]:
        view, arranged = self.view, self.arrangement
        everything = view.table.rows(scene.world)
        how = view, scene.filter, *vars(arranged).values()
        if everything is not self._selected[0] or how != self._selected[1]:
            self.selection = select(
                view.table, everything, scene.filter, arranged.sort, arranged.by
            )
            folds = view.folds_arrays and not arranged.by
            rows = self.selection.rows
            self._selected = everything, how, fold_arrays(rows, arranged.opened) if folds else rows
        return self._selected[2]

    def _why_empty(self, scene: Scene) -> list[Cell]:
        table = self.view.table
        if trouble := why_no_data(scene.world, table.needed(scene.world)):
            if table.statuses(scene.world) != {"absent"}:
                return trouble
            if self.view.without_sources:
                return [cell(self.view.without_sources)]
            if self.next_view.table.needs != table.needs:
                trouble += (), cell(f"v shows the '{self.next_view.name}' view.")
            return trouble
        if self.selection.of:
            mistake = table.mistake and table.mistake(scene.filter, scene.world)
            return [
                cell(mistake or table.nothing_matches(scene.filter, scene.world)),
                cell("Esc clears the filter.", "dim"),
            ]
        return [cell(self.view.empty)]

    def _view_bar(self, width: int) -> Cell:
        names = join(
            cell(view.name, "accent" if view is self.view else "dim") for view in self.tab.views
        )
        grouped = cell(f"  by {self.arrangement.by}" if self.arrangement.by else "")
        return spread(names + grouped, self._summary, width)

    def _draw_preview(self) -> None:
        view, scene = self.view, self._scene
        if scene and view.preview and self.row is not None:
            lines = list(filter(plain, view.preview(self.row, scene)))
            wrapped = [part for line in lines for part in wrap(line, scene.width)]
            lines = wrapped if len(wrapped) <= view.preview_height else lines
            lines += [()] * view.preview_height
            self._preview.show(_indented(lines[: view.preview_height], scene.width))
        else:
            self._preview.show([])

    def on_virtual_table_moved(self) -> None:
        self._draw_preview()


def _indented(lines: Sequence[Cell], width: int) -> list[Cell]:
    return [cell(" ") + fit(line, width) for line in lines]
