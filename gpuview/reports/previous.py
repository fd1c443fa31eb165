"""Puts the totals of the period before beside those of a report's own."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from gpuview.model.dates import midnight, months_back
from gpuview.model.job import Span
from gpuview.tables.column import Column
from gpuview.tables.selection import Selection
from gpuview.tables.table import Group, Names


def period_before(window: Span) -> Span:
    """Returns the equally long time before the window, in calendar months or days if it can."""
    first = datetime.fromtimestamp(window.start)
    last = datetime.fromtimestamp(window.end)
    if (window.start, window.end) != (midnight(first), midnight(last)):
        return Span(window.start - window.seconds, window.start)
    start: date = first - (last - first)
    if first.day == last.day == 1:
        start = months_back(first, 12 * (last.year - first.year) + last.month - first.month)
    return Span(midnight(start), window.start)


def with_previous(
    selection: Selection, earlier: Selection, totals: tuple[Column[Any], ...]
) -> Selection:
    """Adds a column `previous_KEY` after each total.

    A group that only the earlier period has gets a row too, unless a filter chose among the groups.
    """
    table, rows = selection.table, list(selection.rows)
    before = {group.names: group for group in earlier.rows}
    if table.footer:
        present = {group.names for group in rows}
        rows += (Group(names, ()) for names in before if names not in present)
    if earlier.table.footer:
        whole = earlier.table.footer(earlier.rows)
        before[whole.names] = whole
    keys = {total.key for total in totals}

    def columns() -> Iterator[Column[Any]]:
        for column in table.columns:
            yield column
            yield from [_previous(column, before)] if column.key in keys else ()

    csv_last = (*table.csv_last, *(f"previous_{total.key}" for total in totals))
    return selection._replace(
        table=replace(table, columns=tuple(columns()), csv_last=csv_last), rows=rows
    )


def _previous(total: Column[Any], before: Mapping[Names, Group[Any]]) -> Column[Any]:
    return replace(
        total,
        key=f"previous_{total.key}",
        heading="before",
        value=lambda group: total.value(before.get(group.names) or Group(group.names, ())),
        aliases=(),
        tone=lambda _: "dim",
    )
