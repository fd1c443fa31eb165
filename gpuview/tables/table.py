"""A table's definition, and the steps from a world to the rows that are shown."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from gpuview.analysis.timeline import lacks_owners
from gpuview.model.history import HistoryQuery
from gpuview.model.process import ProcessQuery
from gpuview.model.text import suggest
from gpuview.model.units import HOUR
from gpuview.model.world import World
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.column_types import LABEL
from gpuview.tables.filter import Filter, fields_of
from gpuview.text.cells import Cell

R = TypeVar("R")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Group(Generic[R]):
    name: str | None
    rows: Sequence[R]
    _totals: dict[object, Any] = field(default_factory=dict)

    def remembered(self, total: Callable[[Sequence[R]], T]) -> T:
        """A total is drawn many times, and a group may hold 100,000 rows."""
        if total not in self._totals:
            self._totals[total] = total(self.rows)
        found: T = self._totals[total]
        return found


@dataclass(frozen=True, eq=False)
class Table(Generic[R]):
    noun: str
    columns: tuple[Column[R], ...]
    rows: Callable[[World], Sequence[R]]  # in their natural order
    key: Callable[[R], Hashable]  # a row's identity across refreshes
    needs: tuple[str, ...]  # the sources that its rows come from; one is enough
    fallback: tuple[str, ...] = ()  # take their place where they are all absent
    uses: tuple[str, ...] = ()  # the sources that add to them
    once: tuple[str, ...] = ()  # add to them too, but need not be kept up to date
    origin: Callable[[R], str] | None = None  # which of those a row comes from
    every_process: bool = False
    narrow: Callable[[R, Filter], R] | None = None  # where a filter changes a row's figures
    mistake: Callable[[Filter, World], str | None] | None = None  # a name that the site lacks
    banner: Callable[[R], Cell | None] | None = None  # in place of all cells but the first
    footer: Callable[[Sequence[R]], R] | None = None  # a row that sums up the others
    groupings: tuple[str, ...] = ()
    totals: tuple[Column[Group[R]], ...] = ()  # groups are ranked by the first two
    more_totals: Callable[[Sequence[Group[R]]], tuple[Column[Group[R]], ...]] | None = None
    total_row: bool = False
    # For a grouping that cuts a row into pieces, each of another group.
    pieces: Mapping[str, Callable[[R], Iterable[tuple[str | None, R]]]] = field(
        default_factory=dict
    )

    @cached_property
    def fields(self) -> Mapping[str, Column[R]]:
        return fields_of(self.columns)

    @property
    def sources(self) -> tuple[str, ...]:
        return (*self.needs, *self.fallback, *self.uses)

    def with_columns(self, names: Sequence[str]) -> "Table[R]":
        """Just these, in this order. Raises ValueError for a name that it does not have."""
        known = {column.key: column for column in self.columns} | dict(self.fields)
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"no column '{unknown[0]}'{suggest(unknown[0], known)}")
        chosen = dict.fromkeys(known[name] for name in names)
        return replace(
            self, columns=tuple(column.with_priority(ALWAYS) for column in chosen), banner=None
        )

    def needed(self, world: World) -> tuple[str, ...]:
        absent = all(world.snapshot(name).status == "absent" for name in self.needs)
        return self.needs + self.fallback if absent else self.needs

    def statuses(self, world: World) -> set[str]:
        return {world.snapshot(name).status for name in self.needed(world)}

    def column(self, key: str | None) -> Column[R] | None:
        return next((column for column in self.columns if column.key == key), None)

    def values(self, row: R, name: str) -> tuple[Any, ...]:
        """A row's values for a field, be they one, several or none."""
        value = self.fields[name].value(row) if name in self.fields else None
        if value is None:
            return ()
        return tuple(value) if isinstance(value, tuple | Mapping) else (value,)

    def nothing_matches(self, wanted: Filter, world: World) -> str:
        if len(wanted.terms) == 1 and (users := wanted.wanted("user")):
            return f"{' or '.join(users)} has no {'job' if self.noun == 'host' else self.noun} here"
        return f"no {self.noun} matches {wanted}{next(self._slips(wanted, world), '')}"

    def _slips(self, wanted: Filter, world: World) -> Iterator[str]:
        for name in ("state", "type", "partition", "account", "qos"):
            if words := {word.lower() for word in wanted.wanted(name)}:
                known = {str(v).lower() for row in self.rows(world) for v in self.values(row, name)}
                yield from filter(None, (suggest(word, known, 0.8) for word in words - known))

    def requests(self, world: World, history: HistoryQuery) -> dict[str, Hashable]:
        """What to ask of each of its sources."""
        special = {
            "processes": ProcessQuery(gpu_pids(world), self.every_process),
            "slurm_history": history,
            "sge_history": history,
            "prometheus_past": world.timeline_s,
            "slurm_past": world.timeline_s,
        }
        wanted = {name: special.get(name) for name in self.sources}
        wanted |= {name: None for name in self.once if world.snapshot(name).status == "loading"}
        if world.timeline_s == HOUR:
            wanted.pop("prometheus_past", None)
        if "slurm_past" in wanted and not lacks_owners(world):
            del wanted["slurm_past"]
        return wanted


def gpu_pids(world: World) -> frozenset[int]:
    return world.nvml.data.pids if world.nvml.data else frozenset()


class Sort(NamedTuple):
    key: str | None = None  # None: the table's natural order
    reverse: bool = False


class Selection(NamedTuple):
    table: Table[Any]  # of groups, where the rows were grouped
    rows: Sequence[Any]
    matched: Sequence[Any]  # before grouping
    of: int  # before filtering


def select(
    table: Table[R], everything: Sequence[R], wanted: Filter, sort: Sort, by: str | None
) -> Selection:
    rows = everything
    if table.narrow and wanted:
        rows = [table.narrow(row, wanted) for row in rows]
    rows = wanted.apply(table.columns, rows)
    if by is None:
        return Selection(table, ordered(table, rows, sort), rows, len(everything))
    ranked: Sequence[Group[R]] = group(table, rows, by)
    summary = summary_table(table, by, table.more_totals(ranked) if table.more_totals else ())
    for total in table.totals[1::-1] if by != "day" else ():
        ranked = ordered(summary, ranked, Sort(total.key))
    if table.total_row:  # from the rows, since one job may be in several groups
        whole = Group("total", rows)
        summary = replace(summary, footer=lambda _: whole)
    return Selection(summary, ordered(summary, ranked, sort), rows, len(everything))


def ordered(table: Table[R], rows: Sequence[R], sort: Sort) -> Sequence[R]:
    """Numbers fall and text rises. Unknown values come last, and equal ones keep their order."""
    if not (column := table.column(sort.key)):
        return rows[::-1] if sort.reverse else rows
    values = list(map(column.value, rows))
    unknown: list[R] = []
    if None in values:
        unknown = [row for row, value in zip(rows, values, strict=True) if value is None]
        rows = [row for row, value in zip(rows, values, strict=True) if value is not None]
        values = [value for value in values if value is not None]
    # sorted asks for each row's key once, and in order.
    keys = iter(values) if column.is_number else map(column.type.order, values)
    known = sorted(rows, key=lambda _: next(keys), reverse=column.is_number != sort.reverse)
    known += unknown
    return known


def group(table: Table[R], rows: Iterable[R], by: str) -> list[Group[R]]:
    members: dict[str | None, list[R]] = {}
    for row in rows:
        if by in table.pieces:
            for name, piece in table.pieces[by](row):
                members.setdefault(name, []).append(piece)
        else:
            for name in table.values(row, by) or (None,):
                members.setdefault(name, []).append(row)
    names = sorted(members, key=lambda name: LABEL.order(name or ""))
    return [Group(name, members[name]) for name in names]


@lru_cache(maxsize=32)
def summary_table(
    table: Table[R], by: str, more: tuple[Column[Group[R]], ...] = ()
) -> Table[Group[R]]:
    name = Column[Group[R]](
        by,
        by.capitalize(),
        help=f"The {by}",
        value=lambda g: g.name,
        type=LABEL,
        priority=ALWAYS,
        min_width=24,
    )
    columns = (name, *table.totals[:1], *more, *table.totals[1:])
    return Table(by, columns, lambda _: (), _group_name, table.needs, table.fallback, table.uses)


def _group_name(group: Group[Any]) -> str | None:
    return group.name
