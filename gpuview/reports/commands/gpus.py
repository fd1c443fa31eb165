"""This node's GPUs with their processes, or the GPUs of every node."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuview.analysis.gpus import HeldGpu
from gpuview.analysis.idle import coverage
from gpuview.model.text import plural
from gpuview.model.world import TELEMETRY, World
from gpuview.reports.report import Report, Request
from gpuview.reports.text import table_lines
from gpuview.tables.gpus import CLUSTER_GPUS, NODE_GPUS, node_summary
from gpuview.tables.processes import GPU_PROCESSES
from gpuview.text.cells import Cell, cell


def report(request: Request) -> Report:
    def title(_gpus: Sequence[HeldGpu], world: World) -> list[Cell]:
        return [cell(f"{world.hostname}  ", "bold") + node_summary(world)]

    def processes(gpus: Sequence[HeldGpu], world: World) -> Iterator[Cell]:
        shown = {gpu.reading.key for gpu in gpus}
        on_them = [row for row in GPU_PROCESSES.rows(world) if row.gpu and row.gpu.key in shown]
        if rows := request.filter.only("user", "job").apply(GPU_PROCESSES.columns, on_them):
            # CPU use takes two readings, which this report does not wait for.
            columns = tuple(column for column in GPU_PROCESSES.columns if column.key != "cpu_pct")
            yield ()
            yield from table_lines(replace(GPU_PROCESSES, columns=columns), rows, world.me, True)

    if not request.cluster:
        return Report(NODE_GPUS, above=title, below=processes)
    if any(state.lower() == "idle" for state in request.filter.wanted("state")):
        return Report(CLUSTER_GPUS, rests_on=("slurm", *TELEMETRY), remark=_unjudged)
    return Report(CLUSTER_GPUS)


def _unjudged(world: World) -> str | None:
    """So that no rows cannot pass for no waste."""
    judged, held = coverage(world)
    said = f"only {judged} of {plural(held, 'held GPU')} have the readings to be judged by"
    return said if judged < held else None
