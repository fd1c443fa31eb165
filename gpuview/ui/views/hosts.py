"""Grid Engine's hosts."""

from gpuview.analysis.grid import HostUse
from gpuview.model.text import plural
from gpuview.model.units import format_time
from gpuview.tables.layout import render
from gpuview.tables.sge import HOSTS, LEGEND, SGE_JOBS, missing_note
from gpuview.text.cells import Cell, cell, legend
from gpuview.ui.text import Fact, column_facts, facts, heading
from gpuview.ui.views.view import Scene, View


def _details(use: HostUse, scene: Scene) -> list[Cell]:
    width = scene.width
    lines = facts(column_facts(HOSTS, use, "host", "queues", "jobs", "users"), width)
    queues = [
        (q.name, f"{', '.join(q.states) or 'open'}; {q.slots_used} of {q.slots_total} slots used")
        for q in use.host.queues
    ]
    reservations: list[Fact] = [
        (
            f"{each.id} {each.name}",
            f"{each.owner}: {plural(each.share.slots, 'slot')} in {each.share.queue}"
            + (f", {plural(each.share.gpus, 'GPU')}" if each.share.gpus else "")
            + (f", until {format_time(each.end)}" if each.end else ""),
        )
        for each in use.host.reservations
    ]
    sections = {
        "Queues": facts(queues, width),
        "Reservations": facts(reservations, width),
        "Jobs": render(SGE_JOBS, use.jobs, width, scene.world.me) if use.jobs else [],
    }
    for title, section in sections.items():
        lines += [*heading(title, width), *section] if section else []
    return lines


SGE_HOSTS = View(
    "hosts",
    HOSTS,
    empty="The cell has no execution host.",
    label=lambda use: use.host.name,
    details=_details,
    summary=lambda uses, _: cell(plural(len(uses), "host") if uses else "", "dim"),
    above=lambda _, scene: list(filter(None, [missing_note(scene.world)])),
    preview=lambda _use, _scene: [legend(LEGEND)],
    copy=lambda use: use.host.name,
)
