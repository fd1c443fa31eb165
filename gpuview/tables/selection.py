"""From all of a table's rows to those that are shown: filter, group and sort."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from gpuview.model.text import suggest
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Group, Table, added_up

R = TypeVar("R")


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
    table: Table[R], everything: Sequence[R], wanted: Filter, sort: Sort, by: str | None
) -> Selection:
    rows, unjudged = _matching(table, everything, wanted)
    if by is None:
        return Selection(table, ordered(table, rows, sort), rows, everything, unjudged)
    # From the rows, since one job may be in several groups.
    whole = Group("total", rows)
    summary, ranked = _ranked(table, group(table, rows, by), whole, wanted, sort, by)
    return Selection(summary, ranked, rows, everything, unjudged)


def select_totals(
    table: Table[R], parts: Iterable[Sequence[R]], wanted: Filter, sort: Sort, by: str
) -> Selection:
    """Like `select`, but keeps no rows. Every total must be a sum, and come from `Group.total`."""
    groups: dict[tuple[str | None, str | None], Group[R]] = {}
    last: Sequence[R] = ()
    unjudged = 0
    for part in filter(None, parts):
        rows, count = _matching(table, last := part, wanted)
        unjudged += count
        for new in group(table, rows, by):
            for total in table.totals:
                total.value(new)
            key = _group_key(new)
            groups[key] = added_up(
                new.name, [groups[key], new] if key in groups else [new], new.within
            )
    listed = _by_name(groups.values())
    summary, ranked = _ranked(table, listed, added_up("total", listed), wanted, sort, by)
    return Selection(summary, ranked, (), last, unjudged)


def _matching(table: Table[R], rows: Sequence[R], wanted: Filter) -> tuple[Sequence[R], int]:
    if table.narrow and wanted:
        rows = [table.narrow(row, wanted) for row in rows]
    return wanted.apply(table.columns, rows), wanted.unjudged(table.columns, rows)


def _ranked(
    table: Table[R],
    groups: Sequence[Group[R]],
    whole: Group[R],
    wanted: Filter,
    sort: Sort,
    by: str,
) -> tuple[Table[Group[R]], Sequence[Group[R]]]:
    """The terms that the rows have no field for may be about the totals."""
    summary = summary_table(table, by, table.more_totals(groups) if table.more_totals else ())
    ranked = Filter(tuple(wanted.ignored(table.columns))).apply(summary.columns, groups)
    if table.total_row and len(ranked) == len(groups):
        summary = replace(summary, footer=lambda _: whole)
    if by != "day":
        for total in reversed(table.totals[:2]):
            ranked = ordered(summary, ranked, Sort(total.key))
    return summary, ordered(summary, ranked, sort)


def ordered(table: Table[R], rows: Sequence[R], sort: Sort) -> Sequence[R]:
    """Numbers sort descending, text ascending, unknown values last. The sort is stable."""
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
    members: dict[tuple[str | None, str | None], list[R]] = {}
    outer = table.fields[table.within[by]] if by in table.within else None
    for row in rows:
        within = outer.value(row) if outer else None
        if by in table.pieces:
            for name, piece in table.pieces[by](row):
                members.setdefault((name, name and within), []).append(piece)
        else:
            for name in table.values(row, by) or (None,):
                members.setdefault((name, name and within), []).append(row)
    return _by_name(Group(name, found, within) for (name, within), found in members.items())


def _by_name(groups: Iterable[Group[R]]) -> list[Group[R]]:
    return sorted(groups, key=lambda each: column_types.LABEL.order(each.name or ""))


def summary_table(
    table: Table[R], by: str, more: tuple[Column[Group[R]], ...] = ()
) -> Table[Group[R]]:
    name = Column[Group[R]](
        by,
        by.capitalize(),
        help=f"The {by}",
        value=lambda g: g.name,
        type=column_types.LABEL,
        priority=ALWAYS,
        min_width=24,
    )
    outer: list[Any] = [table.fields[table.within[by]]] if by in table.within else []
    within = (replace(column, value=lambda g: g.within) for column in outer)
    columns = (name, *within, *table.totals[:1], *more, *table.totals[1:])
    return Table(by, columns, key=_group_key)


def _group_key(group: Group[Any]) -> tuple[str | None, str | None]:
    return group.name, group.within


def nothing_matches(table: Table[R], everything: Sequence[R], wanted: Filter) -> str:
    if len(wanted.terms) == 1 and (users := wanted.wanted("user")):
        return f"{' or '.join(users)} has no {'job' if table.noun == 'host' else table.noun} here"
    return f"no {table.noun} matches {wanted}{next(_typo_hints(table, everything, wanted), '')}"


def _typo_hints(table: Table[R], rows: Sequence[R], wanted: Filter) -> Iterator[str]:
    for name in ("state", "type", "partition", "account", "qos"):
        if words := {word.lower() for word in wanted.wanted(name)}:
            known = {str(value).lower() for row in rows for value in table.values(row, name)}
            yield from filter(None, (suggest(word, known, 0.8) for word in words - known))
