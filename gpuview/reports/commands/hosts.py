"""Grid Engine's hosts."""

from collections.abc import Sequence

from gpuview.model.world import World
from gpuview.reports.report import Report, Request
from gpuview.tables.sge import HOSTS, LEGEND, missing_note
from gpuview.text.cells import Cell, legend


def report(_request: Request) -> Report:
    return Report(HOSTS, below=_notes)


def _notes(hosts: Sequence[object], world: World) -> list[Cell]:
    return [(), legend(LEGEND), *filter(None, [missing_note(world)])] if hosts else []
