"""Prints one view once. The exit code says whether its sources answered."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.backend import Backend
from gpuview.model.text import suggest
from gpuview.monitor.once import OneShotMonitor
from gpuview.reports.text import as_text, terminal_width
from gpuview.tables.filter import Filter
from gpuview.tables.layout import UNLIMITED, render
from gpuview.tables.selection import Selection, Sort, select, summary_table
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell
from gpuview.views.cluster_column import with_cluster_shown
from gpuview.views.view import Printed, RenderContext, Scope, View, unjudged_in_words

OK, SOURCE_FAILED = 0, 1
CPU_WINDOW_S = 0.25


class UsageError(Exception):
    """The command line asks for something that does not exist."""


class Output(NamedTuple):
    """How the rows are to be arranged and printed."""

    format: Literal["text", "json", "csv", "pipes"] = "text"
    header: bool = True
    sort: str | None = None
    by: str | None = None
    columns: tuple[str, ...] = ()


def read_once(view: View[Any], scope: Scope, backend: Backend) -> ClusterState:
    monitor = OneShotMonitor(
        backend, lambda state: [*view.needs(state, scope).requests, *view.printed.requests]
    )
    state = monitor.run()
    if "cpu_pct" in view.table.fields and state.local.host and state.local.host.processes:
        time.sleep(CPU_WINDOW_S)  # CPU use takes two readings
        monitor.poll_now(roles.PROCESSES)
        state = monitor.run()
    return state


def print_report(views: Sequence[View[Any]], scope: Scope, output: Output, backend: Backend) -> int:
    if len(views) == 1:
        _sort(output, views[0].table)  # a usage error need not wait for the sources
    view, state = _first_with_sources(views, scope, backend)
    view = replace(view, table=with_cluster_shown(view.table, state.settings))
    if state.bugs:
        print(f"gpuview: {state.bugs[0]}", file=sys.stderr)
        return SOURCE_FAILED
    selection, sources = _select(view, state, scope, output), view.sources(state, scope)
    context = RenderContext(state, scope, terminal_width(), UNLIMITED)
    if output.format == "json" or "ok" in sources.statuses or not sources.required:
        sys.stdout.write(_formatted(view, selection, context, output))
        sys.stdout.flush()
    is_complete = not (
        sources.are_absent or sources.lacks_dependency or "failed" in sources.statuses
    )
    remarks = list(_problems(view, state, scope))
    remarks += _remarks(view, selection, context, output) if is_complete else ()
    if selection.unjudged:
        count = unjudged_in_words(selection.unjudged, (view.adds_up or view).table.noun)
        remarks.append(f"{count}, for want of a figure that the filter rests on")
        is_complete &= all(each.status != "failed" for each in sources.polled.values())
    for remark in dict.fromkeys(remarks):
        print(f"gpuview: {remark}", file=sys.stderr)
    return OK if is_complete else SOURCE_FAILED


def _first_with_sources(
    views: Sequence[View[Any]], scope: Scope, backend: Backend
) -> tuple[View[Any], ClusterState]:
    """Where all are absent, the first view says what was looked for."""
    tried = []
    for view in views:
        state = read_once(view, scope, backend)
        if not view.sources(state, scope).are_absent:
            return view, state
        tried.append((view, state))
    return tried[0]


def _select(view: View[Any], state: ClusterState, scope: Scope, output: Output) -> Selection:
    if view.check_filter and (mistake := view.check_filter(state, scope.filter)):
        raise UsageError(mistake)
    wanted = Filter() if view.adds_up else scope.filter
    selection = select(
        view.table, view.rows(state, scope), wanted, _sort(output, view.table), output.by
    )
    if parts := view.adds_up:
        added_up = select(parts.table, parts.rows(state, scope), scope.filter, Sort(), None)
        selection = selection._replace(unjudged=added_up.unjudged)
    if not output.columns:
        return selection
    try:
        return selection._replace(table=selection.table.with_columns(output.columns))
    except ValueError as error:
        raise UsageError(f"--columns: {error}") from None


def _sort(output: Output, table: Table[Any]) -> Sort:
    if output.by is not None:
        if output.by not in table.groupings:
            choices = ", ".join(table.groupings)
            raise UsageError(
                f"--by takes one of {choices}" if choices else "this report has no --by"
            )
        table = summary_table(table, output.by)
    if output.sort is None:
        return Sort()
    name = output.sort.strip("-")
    if name not in table.fields:
        raise UsageError(f"--sort: no field '{name}'{suggest(name, table.fields)}")
    return Sort(table.fields[name].key, reverse=name != output.sort)


def _formatted(
    view: View[Any], selection: Selection, context: RenderContext, output: Output
) -> str:
    state = context.state
    if output.format == "text":
        return as_text(_lines(view, selection, context, output.header), state.settings.charset)
    from gpuview.tables.export import as_csv, as_json

    if output.format == "json":
        answers = view.sources(state, context.scope).listed
        return as_json(
            selection.table, selection.rows, answers, state.now, state.demo, selection.unjudged
        )
    delimiter = "|" if output.format == "pipes" else ","
    return as_csv(selection.table, selection.rows, state.demo, output.header, delimiter)


def _lines(
    view: View[Any], selection: Selection, context: RenderContext, header: bool
) -> Iterator[Cell]:
    # With --by or --columns, the view's own additions would not fit the table.
    rows, printed = selection.rows, view.printed if selection.table is view.table else Printed()
    if context.state.demo:
        yield cell("DEMO: simulated data", "warn")
    if header and printed.above:
        yield from printed.above(rows, context)
    if printed.table:
        lines = printed.table(rows, context)
    else:
        columns = tuple(column for column in selection.table.columns if not column.live)
        table = replace(
            selection.table, columns=columns, footer=selection.table.footer if header else None
        )
        lines = render(table, rows, context.width, context.state.me)
    yield from lines if header else lines[1:]
    if header and printed.below:
        yield from printed.below(rows, context)


def _problems(view: View[Any], state: ClusterState, scope: Scope) -> Iterator[str]:
    sources = view.sources(state, scope)
    if sources.required:  # a view that requires none is about the sources, and shows their errors
        for source, snapshot in sources.polled.items():
            if snapshot.status == "failed" or (sources.are_absent and source in sources.required):
                yield source.attributed(". ".join(filter(None, (snapshot.error, snapshot.fix))))
            else:
                yield from map(source.attributed, filter(None, (snapshot.warning, snapshot.hidden)))
    for term in scope.filter.ignored((view.adds_up or view).table.columns):
        yield f"ignored '{term.text}': this report has no such field"


def _remarks(
    view: View[Any], selection: Selection, context: RenderContext, output: Output
) -> Iterator[str]:
    state, scope = context.state, context.scope
    if scope.filter and not selection.rows and output.format == "text":
        yield view.nothing_matches(selection, state, scope)
    if view.printed.remark and (remark := view.printed.remark(state, scope)):
        yield remark
