"""One row in full, kept up to date."""

from collections.abc import Hashable
from typing import ClassVar, Generic, TypeVar

from textual.binding import Binding, BindingType

from gpuview.model.job import Job
from gpuview.model.world import World
from gpuview.tables.filter import Filter
from gpuview.text.cells import Cell, cell, fit
from gpuview.ui.dialogs.page import PageScreen
from gpuview.ui.screen import app_of
from gpuview.ui.status import ages, troubles
from gpuview.ui.views.view import Scene, View

R = TypeVar("R")


class Details(PageScreen, Generic[R]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "back", "back", show=False),
        Binding("l", "log", "log", tooltip="the job's log"),
        Binding("w", "watch", "watch", tooltip="watch my job's GPUs live"),
    ]

    def __init__(self, view: View[R], row: R) -> None:
        super().__init__(view.label(row))
        self._view, self._row = view, row
        self._made_from: object = None
        self._made: list[Cell] = []

    def requests(self, world: World) -> dict[str, Hashable]:
        return dict(self._view.details_need(self._row, world)) if self._view.details_need else {}

    def sources(self, world: World) -> Cell:
        return ages(world, self._view.table)

    def lines(self, world: World, width: int, height: int) -> list[Cell]:
        table = self._view.table
        names = (*table.sources, *self.requests(world))
        made_from = width, height, *map(world.snapshot, names)
        if made_from != self._made_from:
            key = table.key(self._row)
            now = next((row for row in table.rows(world) if table.key(row) == key), None)
            gone = [cell(f"This {table.noun} is gone; here is how it was last seen.", "warn")]
            self._row = self._row if now is None else now
            body = self._view.details(self._row, Scene(world, Filter(), width, height))
            self._made_from, self._made = made_from, gone * (now is None) + body
        return [*(fit(line, width) for line in troubles(world, table, True)), *self._made]

    @property
    def job(self) -> Job | None:
        return self._view.job(self._row, app_of(self).world) if self._view.job else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        watchable = app_of(self).can_watch(self.job)
        return {"log": self.job is not None, "watch": watchable}.get(action, True)

    async def action_watch(self) -> None:
        await app_of(self).watch_job(self.job)

    async def action_log(self) -> None:
        from gpuview.ui.dialogs.log import LogScreen

        if job := self.job:
            await self.app.push_screen(LogScreen(job))
