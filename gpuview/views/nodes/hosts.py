"""The view and the report of Grid Engine's hosts."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.state import ClusterState
from gpuview.model.job import JobRow
from gpuview.model.text import plural
from gpuview.model.units import format_time
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.grid_engine.hosts import HostUse
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.tables.layout import render
from gpuview.text.cells import Cell, cell, legend
from gpuview.text.page import Fact, facts, heading
from gpuview.views.jobs.sge_columns import SGE_JOBS, unknown_queue_or_host
from gpuview.views.needs import Needs
from gpuview.views.nodes.host_columns import (
    HOSTS,
    HOSTS_LEGEND,
    PRINTED_HOSTS,
    jobs_by_user,
    missing_note,
)
from gpuview.views.view import Page, Printed, RenderContext, Scope, View


def _page_lines(use: HostUse, context: RenderContext) -> list[Cell]:
    width = context.width
    lines = facts(HOSTS.facts(use, "host", "queues", "jobs", "users"), width)
    queues = [
        (q.name, f"{', '.join(q.states) or 'open'}; {q.slots_used} of {q.slots_total} slots used")
        for q in use.host.queues
    ]
    reservations: list[Fact] = [
        (
            f"{each.id} {each.name}",
            f"{each.owner}: {plural(each.share.slots, 'slot')} in {each.share.queue}"
            + (f", {plural(math.ceil(each.share.gpus), 'GPU')}" if each.share.gpus else "")
            + (f", until {format_time(each.end)}" if each.end else ""),
        )
        for each in use.host.reservations
    ]
    sections = {
        "Queues": facts(queues, width, across=1),
        "Reservations": facts(reservations, width),
        "Jobs": render(SGE_JOBS, list(map(JobRow, use.jobs)), width, context.state.me)
        if use.jobs
        else [],
    }
    for title, section in sections.items():
        if section:
            lines += [*heading(title, width), *section]
    return lines


def _rows(state: ClusterState, _scope: Scope) -> Sequence[HostUse]:
    grid = state.snapshots.first(CELL).data
    return grid.uses if grid else ()


def _notes(_hosts: Sequence[HostUse], context: RenderContext) -> list[Cell]:
    note = missing_note(context.state)
    return [note] if note else []


def _printed_legend(hosts: Sequence[HostUse], context: RenderContext) -> list[Cell]:
    return [(), legend(HOSTS_LEGEND), *_notes(hosts, context)] if hosts else []


HOSTS_VIEW = View(
    name="hosts",
    table=HOSTS,
    rows=_rows,
    needs=lambda _state, _scope: Needs(required=[CELL.request(scheduler=GRID_ENGINE.name)]),
    config_name="hosts",
    check_filter=unknown_queue_or_host,
    page=Page(title=lambda use: use.host.name, lines=_page_lines),
    empty="The cell has no execution host.",
    legend=HOSTS_LEGEND,
    summary=lambda uses, _: cell(plural(len(uses), "host") if uses else "", "dim"),
    above=_notes,
    preview=lambda use, _: [jobs_by_user(use) or cell("no jobs", "dim"), legend(HOSTS_LEGEND)],
    preview_height=2,
    copy=lambda use: use.host.name,
)
HOSTS_REPORT = replace(HOSTS_VIEW, table=PRINTED_HOSTS, printed=Printed(below=_printed_legend))
