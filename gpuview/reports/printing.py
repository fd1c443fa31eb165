"""Prints one view once. The exit code says whether its sources answered."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from gpuview.analysis.state import ClusterState
from gpuview.model.backend import Backend
from gpuview.model.job import Span
from gpuview.reports.output import Output, UsageError
from gpuview.reports.previous import period_before, with_previous
from gpuview.reports.reading import Reading
from gpuview.reports.text import as_text, terminal_width, wants_colour
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.export import as_csv, as_json
from gpuview.tables.layout import UNLIMITED, render_lazily
from gpuview.tables.selection import Selection, Sort, select, select_totals, summary_table
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, wrap
from gpuview.views.queries import loaded_window
from gpuview.views.view import Printed, RenderContext, Scope, View, unjudged_in_words

OK, SOURCE_FAILED, ANSWER_IS_NO = 0, 1, 3


def print_report(views: Sequence[View[Any]], scope: Scope, output: Output, backend: Backend) -> int:
    named = {name.lower().strip("-") for name in (*output.columns, output.sort or "")}
    named.update(term.field for term in scope.filter.terms if term.field)
    scope = scope._replace(named=frozenset(named))
    if output.by and views[0].window == "history":  # there may be millions of runs
        scope = scope._replace(history=scope.history._replace(part_by_part=True))
    view, state, selection = _read(views, scope, output, backend)
    earlier_problems: list[str] = []
    if output.with_previous and (window := loaded_window(state, scope)):
        selection, earlier_problems = _with_period_before(
            view, selection, scope, window, output, backend
        )
    selection = _with_chosen_columns(selection, output)
    if state.bugs:
        print(f"gpuview: {state.bugs[0]}", file=sys.stderr)
        return SOURCE_FAILED
    if view.check_filter and (mistake := view.check_filter(state, scope.filter)):
        raise UsageError(mistake)
    sources = view.sources(state, scope)
    if sources.statuses == {"failed"}:  # the parts that came before the failure are no answer
        selection = selection._replace(rows=())
    if output.is_check:
        selection = selection._replace(rows=list(filter(view.printed.alarming, selection.rows)))
    is_silent = output.is_check and not selection.rows
    width = terminal_width() or view.printed.width_in_a_pipe or UNLIMITED
    context = RenderContext(state, scope, width, UNLIMITED, wants_colour(output.colour), output.by)
    has_answer = "ok" in sources.statuses or not sources.required
    if output.format == "json" or (has_answer and not is_silent):
        sys.stdout.writelines(_formatted(view, selection, context, output))
        sys.stdout.flush()
    is_complete = not (
        sources.are_absent or sources.lacks_dependency or "failed" in sources.statuses
    )
    remarks = list(problems(view, state, scope, output))
    if is_complete and not is_silent:
        remarks += _remarks(view, selection, context, output)
    elif is_complete and view.printed.remarks_may_hide_rows:
        remarks += view.printed.remarks_on(state, scope)
    remarks += [view.printed.instead] if sources.are_absent and view.printed.instead else ()
    not_found = view.printed.missing(state, scope) if view.printed.missing else ()
    if missing := [*not_found, *earlier_problems]:
        remarks, is_complete = remarks + missing, False
    if selection.unjudged:
        count = unjudged_in_words(selection.unjudged, (view.adds_up or view).table.noun)
        remarks.append(f"{count}, for want of a reading or a log; see gpuview doctor")
        if not output.is_check:
            is_complete &= all(each.status != "failed" for each in sources.polled.values())
    for remark in dict.fromkeys(remarks):
        print(f"gpuview: {remark}", file=sys.stderr)
    if not is_complete or (is_silent and remarks):  # whatever had to be said may hide a row
        return SOURCE_FAILED
    if is_yes := view.printed.is_yes:
        return OK if is_yes(selection.rows, scope) else ANSWER_IS_NO
    return ANSWER_IS_NO if output.is_check and selection.rows else OK


def _read(
    views: Sequence[View[Any]], scope: Scope, output: Output, backend: Backend
) -> tuple[View[Any], ClusterState, Selection]:
    """Reads the first view whose sources are present, and returns it with its state and rows.

    If no view has any source, it returns the first view, whose report says what is absent.
    """
    if len({view.table for view in views}) == 1:
        _sort(output, views[0].table)  # a usage error need not wait for the sources
    tried = []
    for view in views:
        view = replace(view, table=view.table.for_settings(backend.settings))
        reading = Reading(view, scope, backend)
        parts = reading.parts()
        first = next(parts)
        tried.append((view, reading, chain([first], parts)))
        if not view.sources(reading.state, scope).are_absent:
            tried = tried[-1:]
            break
    view, reading, all_parts = tried[0]
    selection = _select(view, reading, all_parts, scope, output)
    return view, reading.state, selection


def _select(
    view: View[Any], reading: Reading, parts: Iterable[Sequence[Any]], scope: Scope, output: Output
) -> Selection:
    wanted, of_summands = view.split_filter(scope.filter)
    sort = _sort(output, view.table)
    if output.by and scope.history.part_by_part:
        selection = select_totals(
            view.table, parts, wanted, sort, output.by, lambda: view.capacity(reading.state, scope)
        )
    else:
        (rows,) = parts
        selection = select(view.table, rows, wanted, sort, output.by)
    if summands := view.adds_up:
        rows = summands.rows(reading.state, scope)
        unjudged = select(summands.table, rows, of_summands, Sort(), None).unjudged
        selection = selection._replace(unjudged=selection.unjudged + unjudged)
    column = selection.table.column(sort.key)
    is_shown = column and not output.columns and (output.by or column.priority is not None)
    shown = {column.key: ALWAYS} if column and is_shown else {}
    return selection._replace(table=selection.table.with_priorities(shown))


def _with_period_before(
    view: View[Any],
    selection: Selection,
    scope: Scope,
    window: Span,
    output: Output,
    backend: Backend,
) -> tuple[Selection, list[str]]:
    """Returns the totals with those of the period before, and any failure to read that."""
    if not window.start:
        raise UsageError("--previous needs a window; give its start with -S")
    start, end, _ = period_before(window)
    # A filter on totals chooses this period's groups, whatever their totals were before.
    on_totals = (term.field for term in scope.filter.ignored(view.table.columns) if term.field)
    scope = scope._replace(
        history=scope.history._replace(start=start, end=end),
        filter=scope.filter.without(*on_totals),
    )
    _, state, earlier = _read([view], scope, output, backend)
    polled = view.sources(state, scope).polled
    errors = [*state.bugs, *(x.error for x in polled.values() if x.status == "failed")]
    if errors:
        return selection, [f"the period before could not be read: {errors[0]}"]
    return with_previous(selection, earlier, view.table.totals), []


def _with_chosen_columns(selection: Selection, output: Output) -> Selection:
    if not output.columns:
        return selection
    try:
        return selection._replace(table=selection.table.with_columns(output.columns))
    except ValueError as error:
        raise UsageError(f"--columns: {error}") from None


def _sort(output: Output, table: Table[Any]) -> Sort:
    if output.by is not None:
        try:
            table = summary_table(table, output.by)
        except ValueError as error:
            raise UsageError(f"--by {error}") from None
    if output.sort is None:
        return Sort()
    name = output.sort.strip("-").lower()
    if name not in table.fields:
        raise UsageError(f"--sort: no field '{name}'{table.advice_on(name, table.fields)}")
    return Sort(table.fields[name].key, reverse=name != output.sort.lower())


def _formatted(
    view: View[Any], selection: Selection, context: RenderContext, output: Output
) -> Iterable[str]:
    if output.format != "text":
        return [_exported(view, selection, context, output)]
    lines = _lines(view, selection, context, output.header)
    return as_text(lines, context.state.settings.charset, context.colour)


def _exported(view: View[Any], selection: Selection, context: RenderContext, output: Output) -> str:
    state = context.state
    if output.format == "json":
        answers = view.sources(state, context.scope).listed
        return as_json(
            selection.table,
            selection.rows,
            answers,
            state.now,
            state.demo,
            selection.unjudged,
            state.other_user,
        )
    table, delimiter = selection.table, "|" if output.format == "pipes" else ","
    if output.type_columns and view.printed.type_columns:
        more = view.printed.type_columns(selection.rows, context)
        csv_last = (*table.csv_last, *(column.key for column in more))
        table = replace(table, columns=(*table.columns, *more), csv_last=csv_last)
    return as_csv(table, selection.rows, state.demo, output.header, delimiter)


def _lines(
    view: View[Any], selection: Selection, context: RenderContext, header: bool
) -> Iterator[Cell]:
    # With --by or --columns, the view's own additions would not fit the table.
    rows, printed = selection.rows, view.printed if selection.table is view.table else Printed()
    if context.state.demo:
        yield cell("DEMO: simulated data", "warn")
    if header and (user := context.state.other_user):
        whose = f'This is {user}\'s view, as far as {context.state.me} may see it. "You" is {user}.'
        yield from wrap(cell(whose, "warn"), context.width)
    if header and view.printed.caption and context.width != UNLIMITED:
        yield from wrap(view.printed.caption(context), context.width)
    if header and printed.above:
        yield from printed.above(rows, context)
    lines: Iterable[Cell]
    if printed.table:
        lines = printed.table(rows, context)
    else:
        columns = tuple(column for column in selection.table.columns if _is_printed(column, rows))
        table = replace(
            selection.table, columns=columns, footer=selection.table.footer if header else None
        )
        lines = render_lazily(table, rows, context.width, context.state.for_user)
    yield from lines if header else islice(lines, 1, None)
    if header and printed.below:
        yield from printed.below(rows, context)


def _is_printed(column: Column[Any], rows: Sequence[Any]) -> bool:
    was_not_sampled = column.is_sampled and all(column.value(row) is None for row in rows)
    return not (column.live or (was_not_sampled and column.priority != ALWAYS))


def problems(view: View[Any], state: ClusterState, scope: Scope, output: Output) -> Iterator[str]:
    sources = view.sources(state, scope)
    if sources.required:  # a view that requires none is about the sources, and shows their errors
        for source, snapshot in sources.polled.items():
            if snapshot.status == "failed" or (sources.are_absent and source in sources.required):
                yield source.attributed(". ".join(filter(None, (snapshot.error, snapshot.fix))))
            else:
                yield from map(source.attributed, filter(None, (snapshot.warning, snapshot.hidden)))
    for term in view.ignored_terms(scope.filter, output.by):
        yield f"ignored '{term.text}': this report has no such field"


def _remarks(
    view: View[Any], selection: Selection, context: RenderContext, output: Output
) -> Iterator[str]:
    state, scope = context.state, context.scope
    if scope.filter and not selection.rows and output.format == "text":
        yield view.nothing_matches(selection, state, scope)
    column = selection.table.column(_sort(output, view.table).key)
    if column and selection.rows and all(column.value(row) is None for row in selection.rows):
        yield f"not sorted by {column.key}, which is unknown in every row"
    yield from view.printed.remarks_on(state, scope)
