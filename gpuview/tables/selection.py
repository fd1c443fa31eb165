"""Filters, groups and sorts a table's rows into those that are shown."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple, TypeVar, cast

from gpuview.model.text import suggest
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, LEAST, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import TIME_GROUPINGS, Group, Names, Table, added_up
from gpuview.text.cells import Cell, cell

R = TypeVar("R")

WHOLE = ("total",)


class Sort(NamedTuple):
    key: str | None = None  # None: the table's default order
    reverse: bool = False


class Selection(NamedTuple):
    table: Table[Any]  # of groups, where the rows were grouped
    rows: Sequence[Any]
    matched: Sequence[Any]  # before grouping
    everything: Sequence[Any]  # before filtering
    unjudged: int = 0  # rows that lack a figure on which the filter rests


def select(
    table: Table[R],
    everything: Sequence[R],
    wanted: Filter,
    sort: Sort,
    by: str | None,
    capacity: Sequence[R] = (),
) -> Selection:
    rows, unjudged = _matching(table, everything, wanted)
    if by is None:
        return Selection(table, ordered(table, rows, sort), rows, everything, unjudged)
    # The grand total comes from the rows, since one job may be in several groups.
    groups = _with_capacity(
        table, [Group(WHOLE, rows), *group(table, rows, by)], capacity, wanted, by
    )
    summary, ranked = _ranked(table, groups, wanted, sort, by)
    return Selection(summary, ranked, rows, everything, unjudged)


def select_totals(
    table: Table[R],
    parts: Iterable[Sequence[R]],
    wanted: Filter,
    sort: Sort,
    by: str,
    capacity: Callable[[], Sequence[R]] = tuple,
) -> Selection:
    """Filters, groups and sorts like `select`, but part by part, and keeps only the totals.

    Every total must be a sum, and come from `Group.total`.
    """

    def summed(new: Group[R], known: Group[R] | None) -> Group[R]:
        for total in table.totals:
            total.value(new)
        return added_up(new.names, [known, new] if known else [new])

    groups: dict[Names, Group[R]] = {}
    whole = None
    cuts_rows = not table.pieces.keys().isdisjoint(by.split(","))
    last: Sequence[R] = ()
    unjudged = 0
    for part in filter(None, parts):
        rows, count = _matching(table, last := part, wanted)
        unjudged += count
        for new in group(table, rows, by):
            groups[new.names] = summed(new, groups.get(new.names))
        if cuts_rows:
            whole = summed(Group(WHOLE, rows), whole)
    listed = _by_name(groups.values())
    listed = _with_capacity(
        table, [whole or added_up(WHOLE, listed), *listed], capacity(), wanted, by
    )
    summary, ranked = _ranked(table, listed, wanted, sort, by)
    return Selection(summary, ranked, (), last, unjudged)


def _with_capacity(
    table: Table[R], groups: list[Group[R]], capacity: Sequence[R], wanted: Filter, by: str
) -> list[Group[R]]:
    """Attaches the capacity to the groups, of which the first is the grand total.

    Capacity that nothing used gets a group too.
    """
    on_rows = set(wanted.terms).difference(wanted.ignored(table.columns))
    if not capacity or any(term.field not in table.capacity_filters for term in on_rows):
        return groups
    whole, *others = groups
    capacity, _ = _matching(table, capacity, wanted)
    by_names = {each.names: each for each in others}
    if set(named := by.split(",")) <= set(table.capacity_groupings):
        for each in (each for each in group(table, capacity, by) if all(each.names[: len(named)])):
            used = by_names.get(each.names) or Group(each.names, ())
            by_names[each.names] = used.with_capacity(each)
    return [whole.with_capacity(Group(WHOLE, capacity)), *_by_name(by_names.values())]


def _matching(table: Table[R], rows: Sequence[R], wanted: Filter) -> tuple[Sequence[R], int]:
    if table.narrow and wanted:
        rows = [table.narrow(row, wanted) for row in rows]
    return wanted.apply(table.columns, rows), wanted.unjudged(table.columns, rows)


def _ranked(
    table: Table[R], whole_first: Sequence[Group[R]], wanted: Filter, sort: Sort, by: str
) -> tuple[Table[Group[R]], Sequence[Group[R]]]:
    """Returns the summary table and its groups, filtered and sorted.

    Filter terms for which the rows have no field are applied to the groups' totals.
    """
    whole, *groups = whole_first
    summary = summary_table(table, by, table.more_totals(groups) if table.more_totals else ())
    only_in_total = (
        c for c in table.totals if c.priority and all(c.value(g) is None for g in groups)
    )
    summary = summary.with_priorities({column.key: LEAST for column in only_in_total})
    ranked = Filter(tuple(wanted.ignored(table.columns))).apply(summary.columns, groups)
    if table.total_row and len(ranked) == len(groups):
        summary = replace(summary, footer=lambda _: whole)
    if set(by.split(",")).isdisjoint(TIME_GROUPINGS):
        for total in reversed(table.totals[:2]):
            ranked = ordered(summary, ranked, Sort(total.key))
        if "," in by:  # groups with the same value of the first field stay together
            places = {name: at for at, name in enumerate(dict.fromkeys(g.name for g in ranked))}
            ranked = sorted(ranked, key=lambda each: places[each.name])
    return summary, ordered(summary, ranked, sort)


def ordered(table: Table[R], rows: Sequence[R], sort: Sort) -> Sequence[R]:
    """Returns the rows in a stable sort: numbers descending, text ascending, unknowns last."""
    if not (column := table.column(sort.key)):
        return rows[::-1] if sort.reverse else rows
    values = list(map(column.value, rows))
    unknown: list[R] = []
    if None in values:
        unknown = [row for row, value in zip(rows, values, strict=True) if value is None]
        rows = [row for row, value in zip(rows, values, strict=True) if value is not None]
        values = [value for value in values if value is not None]
    keys = values if column.is_number else list(map(column.type.order, values))
    order = sorted(range(len(rows)), key=keys.__getitem__, reverse=column.is_number != sort.reverse)
    known = [rows[at] for at in order]
    known += unknown
    return known


def group(table: Table[R], rows: Sequence[R], by: str) -> list[Group[R]]:
    members: dict[Names, Sequence[R]] = {(): rows}
    for field in table.grouping_fields(by):
        only_tells_apart = field not in by.split(",")
        members = {
            (*names, name): found
            for names, part in members.items()
            for name, found in (
                {None: part} if only_tells_apart and not any(names) else _split(table, part, field)
            ).items()
        }
    return _by_name(starmap(Group, members.items()))


def _split(table: Table[R], rows: Sequence[R], field: str) -> Mapping[str | None, Sequence[R]]:
    members: dict[str | None, list[R]] = {}
    for row in rows:
        if field in table.pieces:
            for name, piece in table.pieces[field](row):
                members.setdefault(name, []).append(piece)
        else:
            for name in table.values(row, field) or (None,):
                members.setdefault(name, []).append(row)
    return members


def _by_name(groups: Iterable[Group[R]]) -> list[Group[R]]:
    return sorted(
        groups, key=lambda each: [column_types.natural(name or "") for name in each.names]
    )


def summary_table(
    table: Table[R], by: str, more: tuple[Column[Group[R]], ...] = ()
) -> Table[Group[R]]:
    """Returns the table whose rows are the groups by `by`. Raises ValueError if it is invalid."""

    def name_column(at: int, field: str) -> Column[Group[R]]:
        def value(group: Group[R]) -> str | None:
            return group.names[at] if at < len(group.names) else None

        if field not in by.split(","):
            outer: Any = table.fields[field]
            return cast(Column[Group[R]], replace(outer, value=value))
        column = Column[Group[R]](
            field,
            field.capitalize(),
            help=f"The {field}",
            value=value,
            type=column_types.LABEL,
            priority=ALWAYS,
            min_width=24,
        )
        if not (labels := table.group_labels.get(field)):
            return column

        def draw(group: Group[R], width: int) -> Cell:
            label = labels.get(value(group)) if at < len(group.names) else None
            return cell(label, "dim") if label else column.cell(group, width)

        return replace(column, draw=draw)

    names = starmap(name_column, enumerate(table.grouping_fields(by)))
    columns = (*names, *table.totals[:1], *more, *table.totals[1:])
    added_names = (name for name in table.grouping_fields(by) if name not in by.split(","))
    csv_last = (*added_names, *table.totals_csv_last)
    return Table(by.partition(",")[0], columns, key=lambda group: group.names, csv_last=csv_last)


def nothing_matches(table: Table[R], everything: Sequence[R], wanted: Filter) -> str:
    if len(wanted.terms) == 1 and (users := wanted.wanted("user")):
        return f"{' or '.join(users)} has no {'job' if table.noun == 'host' else table.noun} here"
    return f"no {table.noun} matches {wanted}{next(_typo_hints(table, everything, wanted), '')}"


def _typo_hints(table: Table[R], rows: Sequence[R], wanted: Filter) -> Iterator[str]:
    for name in ("state", "type", "partition", "account", "qos"):
        if words := {word.lower() for word in wanted.wanted(name)}:
            known = {str(value).lower() for row in rows for value in table.values(row, name)}
            yield from filter(None, (suggest(word, known, 0.8) for word in words - known))
