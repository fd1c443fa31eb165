"""Prints one table once. The exit status says whether its source answered."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from gpuview.analysis.nodes import this_node
from gpuview.model.backend import Backend
from gpuview.model.history import HistoryRequest
from gpuview.model.hostlist import short_name
from gpuview.model.text import suggest
from gpuview.model.world import World
from gpuview.reports.doctor import DOCTOR, doctor_lines
from gpuview.reports.gather import gather
from gpuview.reports.text import as_text, table_lines, width
from gpuview.tables import kinds, sge, timeline
from gpuview.tables.cells import Cell, cell, legend
from gpuview.tables.cluster import FREE, NODES, free_by_type, untyped_demand
from gpuview.tables.export import as_csv, as_json
from gpuview.tables.filter import Filter
from gpuview.tables.gpus import CLUSTER_GPUS, NODE_GPUS, node_summary
from gpuview.tables.history import HISTORY
from gpuview.tables.processes import ALL_PROCESSES, GPU_PROCESSES
from gpuview.tables.slurm import SLURM_JOBS, on_this_node
from gpuview.tables.table import Selection, Sort, Table, select, summary_table

OK, SOURCE_FAILED = 0, 1


class UsageError(Exception):
    """The command line asks for something that does not exist."""


@dataclass(frozen=True)
class Request:
    command: str
    filter: Filter
    history: HistoryRequest
    format: Literal["text", "json", "csv", "pipes"] = "text"
    header: bool = True
    sort: str | None = None
    by: str | None = None
    columns: tuple[str, ...] = ()
    cluster: bool = False
    all: bool = False
    here: bool = False
    sge: bool = False


def print_report(request: Request, backend: Backend) -> int:
    table = _table(request)
    sort = _checked_sort(request, table)
    world = gather(table, backend, request.history)
    if _has_only_grid_engine(table, world):
        request = replace(request, sge=True)
        fallback = gather(_table(request), backend, request.history)
        if fallback.snapshot(_table(request).needs[0]).status != "absent":
            table, world = _table(request), fallback
            sort = _checked_sort(request, table)
    if table is sge.HOSTS or request.sge:
        _check_grid_names(request.filter, world)

    wanted = request.filter
    if table is FREE:  # its filter picks the nodes that are counted
        table, wanted = replace(FREE, rows=lambda now: free_by_type(now, request.filter)), Filter()
    selection = select(table, table.rows(world), wanted, sort, request.by)
    if request.columns:
        try:
            selection = selection._replace(table=selection.table.with_columns(request.columns))
        except ValueError as error:
            raise UsageError(f"--columns: {error}") from None
    statuses = {world.snapshot(name).status for name in table.needed(world)}
    if request.format == "json":
        sys.stdout.write(as_json(selection.table, selection.rows, world))
    elif "ok" in statuses or not statuses:
        if request.format != "text":
            delimiter = "|" if request.format == "pipes" else ","
            sys.stdout.write(
                as_csv(selection.table, selection.rows, world, request.header, delimiter)
            )
        else:
            sys.stdout.write(as_text(_text(request, selection, world), world.settings.charset))
    sys.stdout.flush()
    for remark in dict.fromkeys(_remarks(request, table, selection, world)):
        print(f"gpuview: {remark}", file=sys.stderr)
    return SOURCE_FAILED if "failed" in statuses or statuses == {"absent"} else OK


def _table(request: Request) -> Table[Any]:
    jobs = sge.SGE_JOBS if request.sge else SLURM_JOBS
    scheduler = "sge" if request.sge else "slurm"
    tables: dict[str, Table[Any]] = {
        "gpus": CLUSTER_GPUS if request.cluster else NODE_GPUS,
        "procs": ALL_PROCESSES if request.all else GPU_PROCESSES,
        "jobs": on_this_node(jobs) if request.here else jobs,
        "free": FREE,
        "timeline": timeline.TIMELINE,
        "hosts": sge.HOSTS,
        "history": replace(HISTORY, needs=(f"{scheduler}_history",)),
        "doctor": DOCTOR,
    }
    return tables[request.command]


def _has_only_grid_engine(table: Table[Any], world: World) -> bool:
    slurm = table.needs in (("slurm",), ("slurm_history",))
    return slurm and world.snapshot(table.needs[0]).status == "absent"


def _checked_sort(request: Request, table: Table[Any]) -> Sort:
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


def _check_grid_names(wanted: Filter, world: World) -> None:
    hosts = world.sge.data.hosts if world.sge.data else ()
    queues = {queue.name for host in hosts for queue in host.queues}
    names = {name for host in hosts for name in (host.name, short_name(host.name))}
    for field, kind, known in (("queue", kinds.WORD, queues), ("host", kinds.NODE, names)):
        for name in wanted.wanted(field) if hosts else ():
            if not any(map(kind.matcher(name), known)):
                raise UsageError(f"no {field} '{name}'{suggest(name, known)}")


def _text(request: Request, selection: Selection, world: World) -> Iterator[Cell]:
    table, header = selection.table, request.header
    if world.demo:
        yield cell("DEMO: simulated data", "warn")
    if table is NODE_GPUS and header:
        yield cell(f"{world.hostname}  ", "bold") + node_summary(world)
    if table is DOCTOR:
        yield from doctor_lines(selection.rows, width(), header)
        return
    yield from table_lines(table, selection.rows, world.me, header)
    if not header:
        return
    if table is NODE_GPUS:
        shown = {gpu.reading.key for gpu in selection.rows}
        on_them = [row for row in GPU_PROCESSES.rows(world) if row.gpu and row.gpu.key in shown]
        if rows := request.filter.only("user", "job").apply(GPU_PROCESSES.columns, on_them):
            # CPU use takes two readings, which this report does not wait for.
            columns = tuple(column for column in GPU_PROCESSES.columns if column.key != "cpu_pct")
            yield ()
            yield from table_lines(replace(GPU_PROCESSES, columns=columns), rows, world.me, header)
    elif request.command == "free" and (untyped := untyped_demand(world)):
        yield cell(f"Pending jobs also want {untyped} of any type.", "dim")
    elif table is timeline.TIMELINE and selection.rows:
        yield from ((), legend(timeline.LEGEND))
    elif table is sge.HOSTS and selection.rows:
        yield from ((), legend(sge.LEGEND), *filter(None, [sge.missing_note(world)]))


def _remarks(
    request: Request, table: Table[Any], selection: Selection, world: World
) -> Iterator[str]:
    answered = any(world.snapshot(name).status != "absent" for name in table.needed(world))
    for name in (*table.sources, *table.once) if table is not DOCTOR else ():
        snapshot = world.snapshot(name)
        if snapshot.status == "failed" or (name in table.needed(world) and not answered):
            yield f"{snapshot.error}. {snapshot.fix}" if snapshot.fix else f"{snapshot.error}"
        elif snapshot.warning:
            yield snapshot.warning
    for term in request.filter.ignored((NODES if request.command == "free" else table).columns):
        yield f"ignored '{term.text}': this report has no such field"
    if (
        answered
        and not selection.rows
        and all(world.snapshot(n).status != "failed" for n in table.needs)
    ):
        if request.here and not this_node(world):
            yield f"{world.hostname} is not one of the scheduler's nodes"
        elif request.filter and request.format == "text":
            yield table.nothing_matches(request.filter)
