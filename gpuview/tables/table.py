"""A table's definition: its columns, the identity of its rows, and how they are grouped."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse, repeat
from operator import eq
from typing import Any, Generic, TypeVar

from gpuview.model.finding import Severity
from gpuview.model.settings import Settings
from gpuview.model.text import suggest
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter, fields_of
from gpuview.text.cells import Cell, plain

R = TypeVar("R")
S = TypeVar("S")
T = TypeVar("T")
Names = tuple[str | None, ...]

TIME_GROUPINGS = ("day", "week", "month")


class Group(Generic[R]):
    """The rows that share the values of some fields, and the totals worked out so far."""

    def __init__(self, names: Names, rows: Sequence[R], capacity: "Group[R] | None" = None) -> None:
        self.names = names
        self.rows = rows
        self.capacity = capacity  # a group whose rows stand for all that was available
        self._totals: dict[object, Any] = {}
        self._derived: dict[object, Any] = {}

    def with_capacity(self, capacity: "Group[R]") -> "Group[R]":
        """Returns a copy with this capacity. It keeps the totals, whose rows may be gone."""
        group = Group(self.names, self.rows, capacity)
        group._totals |= self._totals
        return group

    @property
    def name(self) -> str | None:
        return self.names[0]

    def total(self, add_up: Callable[[Sequence[R]], T]) -> T:
        """Returns `add_up(rows)`, cached because it is drawn often and may cover 100,000 rows."""
        if add_up not in self._totals:
            self._totals[add_up] = add_up(self.rows)
        found: T = self._totals[add_up]
        return found

    def derived(self, derive: Callable[[S], T], add_up: Callable[[Sequence[R]], S]) -> T:
        """Returns a cached figure that is not a sum itself, but is derived from one."""
        if derive not in self._derived:
            self._derived[derive] = derive(self.total(add_up))
        found: T = self._derived[derive]
        return found


def added_up(names: Names, parts: Sequence[Group[R]]) -> Group[R]:
    """Returns a group without rows, whose totals are the sums of the parts' cached totals."""
    whole = Group[R](names, ())
    for part in parts:
        for add_up, value in part._totals.items():
            whole._totals[add_up] = _plus(whole._totals.get(add_up), value)
    return whole


def _plus(one: Any, other: Any) -> Any:
    if one is None or other is None:
        return other if one is None else one
    if isinstance(one, Mapping):
        return {key: _plus(one.get(key), other.get(key)) for key in sorted({*one, *other})}
    return one + other


@dataclass(frozen=True, eq=False)
class Table(Generic[R]):
    """The columns of one type of row, with its order and groupings."""

    noun: str
    columns: tuple[Column[R], ...]
    key: Callable[[R], Hashable]  # a row's identity across refreshes
    narrow: Callable[[R, Filter], R] | None = None  # where a filter changes a row's figures
    banner: Callable[[R], Cell | None] | None = None  # in place of all cells but the first
    trouble: Callable[[R], Severity | None] | None = None  # marks the row in the app
    footer: Callable[[Sequence[R]], R] | None = None  # a row that sums up the others
    groupings: tuple[str, ...] = ()
    totals: tuple[Column[Group[R]], ...] = ()  # groups are ranked by the first two
    more_totals: Callable[[Sequence[Group[R]]], tuple[Column[Group[R]], ...]] | None = None
    total_row: bool = False
    # For a grouping with a name that would puzzle: what is drawn in its place.
    group_labels: Mapping[str, Mapping[str | None, str]] = field(default_factory=dict)
    # For a grouping whose names are unique only within another field, such as the cluster.
    within: Mapping[str, str] = field(default_factory=dict)
    # For a grouping that cuts a row into pieces, each of another group.
    pieces: Mapping[str, Callable[[R], Iterable[tuple[str | None, R]]]] = field(
        default_factory=dict
    )

    capacity_groupings: tuple[str, ...] = ()  # the fields by which capacity can be grouped too
    capacity_filters: tuple[str, ...] = ()  # the fields by which capacity can be filtered too

    # The columns that go last in CSV. Scripts read it by position, so list each new column here.
    csv_last: tuple[str, ...] = ()
    totals_csv_last: tuple[str, ...] = ()

    @cached_property
    def fields(self) -> Mapping[str, Column[R]]:
        return fields_of(self.columns)

    def grouping_fields(self, by: str) -> list[str]:
        """Returns the fields that `by` names, followed by those needed to tell groups apart.

        `by` names one field, or two with a comma. Raises ValueError.
        """
        named = by.split(",")
        if not self.groupings:
            raise ValueError("is not for this report")
        if not set(named) <= set(self.groupings) or len(set(named)) < len(named) or named[2:]:
            raise ValueError(f"takes one of {', '.join(self.groupings)}, or two with a comma")
        outer = (self.within[name] for name in named if name in self.within)
        return list(dict.fromkeys((*named, *outer)))

    def with_columns(self, names: Sequence[str]) -> "Table[R]":
        """Returns the table with only these columns, in this order.

        Raises ValueError for an unknown name.
        """
        known = {column.key: column for column in self.columns} | dict(self.fields)
        names = [name.lower() for name in names]
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"no column '{unknown[0]}'{self.advice_on(unknown[0], known)}")
        chosen = dict.fromkeys(known[name] for name in names)
        columns = tuple(replace(column, priority=ALWAYS, is_chosen=True) for column in chosen)
        return replace(self, columns=columns, banner=None, csv_last=())

    def advice_on(self, wrong_name: str, names: Iterable[str]) -> str:
        """Returns the end of an error message, with the nearest name and a list of the columns."""
        keys = ", ".join(column.key for column in self.columns if column.exported)
        return f"{suggest(wrong_name, names) or '.'} The columns are: {keys}"

    def shared_by(self, rows: Sequence[R]) -> list[tuple[Column[R], str]]:
        """Returns the columns that may move up and have one value in all rows, with its text.

        The most important column comes first.
        """
        found = []
        movable = (c for c in self.columns if c.may_move_up and not c.is_chosen)
        for column in (column for column in movable if column.priority is not None):
            drawn = filterfalse(self.banner, rows) if self.banner else iter(rows)
            first = next(drawn, None)
            value = None if first is None else column.value(first)
            if (
                first is not None
                and value
                and all(map(eq, map(column.value, drawn), repeat(value)))
            ):
                found.append((column, plain(column.cell(first, 0))))
        return sorted(found, key=lambda pair: pair[0].priority or 0)

    def showing(self, names: Sequence[str]) -> "Table[R]":
        """Returns the table with only these columns drawn. The others stay as hidden fields."""
        shown = self.with_columns(names).columns
        keys = {column.key for column in shown}
        hidden = (column.with_priority(None) for column in self.columns if column.key not in keys)
        return replace(self, columns=(*shown, *hidden))

    def with_priorities(self, priorities: Mapping[str, int | None]) -> "Table[R]":
        if not priorities:
            return self
        columns = (c.with_priority(priorities.get(c.key, c.priority)) for c in self.columns)
        return replace(self, columns=tuple(columns))

    def for_settings(self, settings: Settings) -> "Table[R]":
        shown = [c.key for c in self.columns if c.shown_if and c.shown_if(settings)]
        return self.with_priorities(dict.fromkeys(shown, ALWAYS))

    def without(self, key: str) -> "Table[R]":
        return replace(self, columns=tuple(column for column in self.columns if column.key != key))

    def column(self, key: str | None) -> Column[R] | None:
        return next((column for column in self.columns if column.key == key), None)

    def values(self, row: R, name: str) -> tuple[Any, ...]:
        """Returns a row's values for a field as a tuple, whether it has one, several or none."""
        value = self.fields[name].value(row) if name in self.fields else None
        if value is None:
            return ()
        if isinstance(value, str):  # the usual case, and the test for a Mapping is slow
            return (value,)
        return tuple(value) if isinstance(value, tuple | Mapping) else (value,)

    def facts(self, row: R, *without: str) -> list[tuple[str, str | None]]:
        """Returns the label and the text of every field of the row that has a value."""
        columns = (c for c in self.columns if c.exported and c.key not in without)
        return [(c.label or c.heading, text) for c in columns if (text := c.text(row))]
