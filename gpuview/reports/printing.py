"""Prints one report once. The exit status says whether its source answered."""

import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from gpuview.model.backend import Backend
from gpuview.model.text import suggest
from gpuview.model.world import World
from gpuview.reports.gather import gather
from gpuview.reports.report import Report, Request, UsageError
from gpuview.reports.text import as_text, table_lines
from gpuview.tables.filter import Filter
from gpuview.tables.table import Selection, Sort, Table, select, summary_table
from gpuview.text.cells import Cell, cell

OK, SOURCE_FAILED = 0, 1


def print_report(request: Request, backend: Backend) -> int:
    report, world = _read(request, backend)
    if mistake := report.table.mistake and report.table.mistake(request.filter, world):
        raise UsageError(mistake)
    table, wanted = report.table, Filter() if report.counts else request.filter
    selection = select(table, table.rows(world), wanted, _sort(request, table), request.by)
    if request.columns:
        try:
            selection = selection._replace(table=selection.table.with_columns(request.columns))
        except ValueError as error:
            raise UsageError(f"--columns: {error}") from None
    statuses = table.statuses(world)
    if request.format == "json" or "ok" in statuses or not statuses:
        sys.stdout.write(_formatted(request, report, selection, world))
        sys.stdout.flush()
    for remark in dict.fromkeys(_remarks(request, report, selection, world)):
        print(f"gpuview: {remark}", file=sys.stderr)
    return OK if _is_whole(report, world) else SOURCE_FAILED


def _read(request: Request, backend: Backend) -> tuple[Report, World]:
    report: Report = import_module(f"gpuview.reports.commands.{request.command}").report(request)
    if not report.otherwise:
        _sort(request, report.table)  # a mistake need not wait for the sources
    world = gather(report.table, backend, report.history)
    if (other := report.otherwise) and report.table.statuses(world) == {"absent"}:
        other_world = gather(other.table, backend, other.history)
        if other.table.statuses(other_world) != {"absent"}:
            return other, other_world
    return report, world


def _is_whole(report: Report, world: World) -> bool:
    statuses, more = report.table.statuses(world), map(world.snapshot, report.rests_on)
    return statuses != {"absent"} and "failed" not in {*statuses, *(each.status for each in more)}


def _sort(request: Request, table: Table[Any]) -> Sort:
    if request.by is not None:
        if request.by not in table.groupings:
            choices = ", ".join(table.groupings)
            raise UsageError(
                f"--by takes one of {choices}" if choices else "this report has no --by"
            )
        table = summary_table(table, request.by)
    if request.sort is None:
        return Sort()
    name = request.sort.strip("-")
    if name not in table.fields:
        raise UsageError(f"--sort: no field '{name}'{suggest(name, table.fields)}")
    return Sort(table.fields[name].key, reverse=name != request.sort)


def _formatted(request: Request, report: Report, selection: Selection, world: World) -> str:
    if request.format == "text":
        return as_text(_lines(report, selection, world, request.header), world.settings.charset)
    from gpuview.tables.export import as_csv, as_json

    if request.format == "json":
        return as_json(selection.table, selection.rows, world)
    delimiter = "|" if request.format == "pipes" else ","
    return as_csv(selection.table, selection.rows, world, request.header, delimiter)


def _lines(report: Report, selection: Selection, world: World, header: bool) -> Iterator[Cell]:
    rows, as_defined = selection.rows, selection.table is report.table
    if world.demo:
        yield cell("DEMO: simulated data", "warn")
    if as_defined and header and report.above:
        yield from report.above(rows, world)
    if as_defined and report.draw:
        yield from report.draw(rows, world)
    else:
        yield from table_lines(selection.table, rows, world.me, header)
    if as_defined and header and report.below:
        yield from report.below(rows, world)


def _remarks(request: Request, report: Report, selection: Selection, world: World) -> Iterator[str]:
    table = report.table
    answered = bool(table.statuses(world) - {"absent"})
    # A table that needs no source is about the sources, and tells their troubles itself.
    for name in (*table.sources, *table.once) if table.needs else ():
        snapshot = world.snapshot(name)
        if snapshot.status == "failed" or (name in table.needed(world) and not answered):
            yield f"{snapshot.error}. {snapshot.fix}" if snapshot.fix else f"{snapshot.error}"
        elif snapshot.warning:
            yield snapshot.warning
    for term in request.filter.ignored((report.counts or table).columns):
        yield f"ignored '{term.text}': this report has no such field"
    if not _is_whole(report, world):
        return
    if remark := report.remark and report.remark(world):
        yield remark
    elif request.filter and not selection.rows and request.format == "text":
        yield table.nothing_matches(request.filter, world)
