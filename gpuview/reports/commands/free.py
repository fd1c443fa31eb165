"""Free GPUs, by type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuview.model.world import World
from gpuview.reports.report import Report, Request
from gpuview.tables.cluster import FREE, NODES, free_by_type, untyped_demand
from gpuview.text.cells import Cell, cell


def report(request: Request) -> Report:
    table = replace(FREE, rows=lambda world: free_by_type(world, request.filter))
    return Report(table, counts=NODES, below=_of_any_type)


def _of_any_type(_totals: Sequence[object], world: World) -> Iterator[Cell]:
    if wanted := untyped_demand(world):
        yield cell(f"Pending jobs also want {wanted} of any type.", "dim")
