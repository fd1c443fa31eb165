"""A table's definition, and the steps from a world to the rows that are shown."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from gpuview.model.job import HistoryRequest
from gpuview.model.process import ProcessRequest
from gpuview.model.world import World
from gpuview.tables.cells import Cell
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter, fields_of
from gpuview.tables.kinds import LABEL

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Group(Generic[R]):
    name: str | None
    rows: Sequence[R]


@dataclass(frozen=True, eq=False)
class Table(Generic[R]):
    noun: str
    columns: tuple[Column[R], ...]
    rows: Callable[[World], Sequence[R]]  # in their natural order
    key: Callable[[R], Hashable]  # a row's identity across refreshes
    needs: tuple[str, ...]  # the sources that its rows come from; one is enough
    uses: tuple[str, ...] = ()  # the sources that add to them
    origin: Callable[[R], str] | None = None  # which of those a row comes from
    every_process: bool = False
    narrow: Callable[[R, Filter], R] | None = None  # where a filter changes a row's figures
    banner: Callable[[R], Cell | None] | None = None  # in place of all cells but the first
    footer: Callable[[Sequence[R]], R] | None = None  # a row that sums up the others
    groupings: tuple[str, ...] = ()
    totals: tuple[Column[Group[R]], ...] = ()  # groups are ranked by the first

    @cached_property
    def fields(self) -> Mapping[str, Column[R]]:
        return fields_of(self.columns)

    def column(self, key: str | None) -> Column[R] | None:
        return next((column for column in self.columns if column.key == key), None)

    def values(self, row: R, field: str) -> tuple[Any, ...]:
        """A row's values for a field, be they one, several or none."""
        value = self.fields[field].value(row) if field in self.fields else None
        if value is None:
            return ()
        return tuple(value) if isinstance(value, tuple | Mapping) else (value,)

    def nothing_matches(self, wanted: Filter) -> str:
        if len(wanted.terms) == 1 and (users := wanted.wanted("user")):
            return f"{' or '.join(users)} has no {'job' if self.noun == 'host' else self.noun} here"
        return f"no {self.noun} matches {wanted}"

    def requests(self, world: World, history: HistoryRequest) -> dict[str, Hashable]:
        """What to ask of each of its sources."""
        special = {
            "processes": ProcessRequest(gpu_pids(world), self.every_process),
            "slurm_history": history,
            "sge_history": history,
        }
        return {name: special.get(name) for name in (*self.needs, *self.uses)}


def gpu_pids(world: World) -> frozenset[int]:
    gpus = world.nvml.data.devices() if world.nvml.data else ()
    return frozenset(use.pid for gpu in gpus for use in gpu.processes or () if use.pid)


class Sort(NamedTuple):
    key: str | None = None  # None: the table's natural order
    reverse: bool = False


class Selection(NamedTuple):
    table: Table[Any]  # of groups, where the rows were grouped
    rows: Sequence[Any]
    matched: Sequence[Any]  # before grouping
    of: int  # before filtering


def select(table: Table[R], world: World, wanted: Filter, sort: Sort, by: str | None) -> Selection:
    everything = table.rows(world)
    rows = everything
    if table.narrow and wanted:
        rows = [table.narrow(row, wanted) for row in rows]
    rows = wanted.apply(table.columns, rows)
    if by is None:
        return Selection(table, ordered(table, rows, sort), rows, len(everything))
    summary = summary_table(table, by)
    ranked = ordered(summary, group(table, rows, by), Sort(table.totals[0].key))
    return Selection(summary, ordered(summary, ranked, sort), rows, len(everything))


def ordered(table: Table[R], rows: Sequence[R], sort: Sort) -> Sequence[R]:
    """Numbers fall and text rises. Unknown values come last, and equal ones keep their order."""
    if not (column := table.column(sort.key)):
        return rows[::-1] if sort.reverse else rows
    value, order = column.value, column.kind.order
    known = [row for row in rows if value(row) is not None]
    known.sort(key=lambda row: order(value(row)), reverse=column.is_number != sort.reverse)
    return known + [row for row in rows if value(row) is None] if len(known) < len(rows) else known


def group(table: Table[R], rows: Iterable[R], by: str) -> list[Group[R]]:
    members: dict[str | None, list[R]] = {}
    for row in rows:
        for name in table.values(row, by) or (None,):
            members.setdefault(name, []).append(row)
    names = sorted(members, key=lambda name: LABEL.order(name or ""))
    return [Group(name, members[name]) for name in names]


@cache
def summary_table(table: Table[R], by: str) -> Table[Group[R]]:
    kind = replace(table.fields[by].kind, format=str, order=LABEL.order, export=str)
    name = Column[Group[R]](
        by, by.capitalize(), table.fields[by].help, lambda g: g.name, kind, ALWAYS, least=24
    )
    return Table(by, (name, *table.totals), lambda _: (), lambda g: g.name, table.needs, table.uses)
