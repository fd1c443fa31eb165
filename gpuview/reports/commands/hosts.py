"""Grid Engine's hosts."""

from collections.abc import Sequence
from functools import partial

from gpuview.model.hostlist import short_name
from gpuview.model.text import suggest
from gpuview.model.world import World
from gpuview.reports.report import Report, Request, UsageError
from gpuview.tables import kinds
from gpuview.tables.cells import Cell, legend
from gpuview.tables.filter import Filter
from gpuview.tables.sge import HOSTS, LEGEND, missing_note


def report(request: Request) -> Report:
    return Report(HOSTS, check=partial(check_names, request.filter), below=_notes)


def _notes(hosts: Sequence[object], world: World) -> list[Cell]:
    return [(), legend(LEGEND), *filter(None, [missing_note(world)])] if hosts else []


def check_names(wanted: Filter, world: World) -> None:
    hosts = world.sge.data.hosts if world.sge.data else ()
    queues = {queue.name for host in hosts for queue in host.queues}
    names = {name for host in hosts for name in (host.name, short_name(host.name))}
    for field, kind, known in (("queue", kinds.WORD, queues), ("host", kinds.NODE, names)):
        for name in wanted.wanted(field) if hosts else ():
            if not any(map(kind.matcher(name), known)):
                raise UsageError(f"no {field} '{name}'{suggest(name, known)}")
