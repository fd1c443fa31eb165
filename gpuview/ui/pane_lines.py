"""Draws a tab's first line (its views and a summary) and its last line (the filter)."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from gpuview.model.job import Queue
from gpuview.tables.column import Column
from gpuview.tables.selection import Selection
from gpuview.text.cells import Cell, cell, fit, join, spread, whole_items, width_of
from gpuview.views.view import RenderContext, View, unjudged_in_words

SEPARATOR = " · "
GAP = "   "


class ViewBar(NamedTuple):
    names: Sequence[str]  # of the tab's views
    current: View[Any]
    group_by: str | None = None
    summary: Cell = ()
    shared: Sequence[tuple[Column[Any], str]] = ()  # the columns with one value in all rows
    empty: Collection[str] = ()  # the views that have nothing to show on this machine

    def line(self, width: int) -> Cell:
        left = self._left(width)[0]
        summary = whole_items(_items(self.summary), width - width_of(left) - 2, "")
        return spread(left, summary, width)

    def moved_up(self, width: int) -> frozenset[str]:
        """Returns the keys of the columns whose value this line shows in place of the table."""
        return self._left(width)[1]

    def name_at(self, x: int) -> str | None:
        for name in self.names:
            if 0 <= x < len(name):
                return name
            x -= len(name) + len(SEPARATOR)
        return None

    def _left(self, width: int) -> tuple[Cell, frozenset[str]]:
        tones = dict.fromkeys(self.empty, "empty") | {self.current.name: "accent"}
        names = (cell(name, tones.get(name, "dim")) for name in self.names)
        line = join(names, SEPARATOR) + cell(f"{GAP}by {self.group_by}" if self.group_by else "")
        keys = set()
        for column, text in self.shared:
            told = cell(f"{GAP}{column.heading} ", "dim") + cell(text)
            if column.key in self.current.summarised:
                keys.add(column.key)
            elif width_of(line + told + self.summary) + len(GAP) <= width:
                keys.add(column.key)
                line += told
        return line, frozenset(keys)


def _items(joined: Cell) -> Iterator[Cell]:
    """Yields the items that `join` has put together, each with the separator before it."""
    gaps = (at for at, each in enumerate(joined) if each in ((SEPARATOR, "dim"), (" ", "dim")))
    return (joined[start:end] for start, end in pairwise([0, *gaps, len(joined)]))


def filter_line(
    view: View[Any], group_by: str | None, selection: Selection, context: RenderContext
) -> Cell:
    wanted = context.scope.filter
    ignored = view.ignored_terms(wanted, group_by)
    terms = (cell(term.text, "stale" if term in ignored else "accent") for term in wanted.terms)
    note = cell(" (ignored here)" if ignored else "", "stale")
    queues = (each.data for each in view.sources(context.state, context.scope).required.values())
    is_part = any(isinstance(each, Queue) and not each.query.is_whole for each in queues)
    of_all = "" if is_part else f" of {len(selection.everything):,}"
    count = cell(f" {len(selection.matched):,}{of_all}  ", "bold")
    note += cell("".join(f"  {text}" for text in wanted.readings), "warn")
    if selection.unjudged:
        note += cell(f"  {unjudged_in_words(selection.unjudged, view.table.noun)}", "warn")
    return fit(count + join(terms, " ") + note, context.width + 1)
