"""Where GPUs are free: totals by type, and a row for each node."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.capacity import request_options, type_totals, waiting_gpus
from gpuview.analysis.cluster import NodeUse
from gpuview.analysis.jobs import with_gpu_use
from gpuview.model.units import format_duration
from gpuview.model.world import TELEMETRY, World
from gpuview.tables.cluster import FREE, LEGEND, NODES, node_state, untyped_demand
from gpuview.tables.gpus import CLUSTER_GPUS
from gpuview.tables.layout import render
from gpuview.tables.processes import GPU_PROCESSES
from gpuview.tables.sge import SGE_JOBS
from gpuview.tables.slurm import SLURM_JOBS
from gpuview.text.cells import Cell, cell, join, legend
from gpuview.ui.text import column_facts, facts, heading
from gpuview.ui.views.view import Scene, View

_GPUS_OF_A_NODE = replace(
    CLUSTER_GPUS, columns=tuple(c for c in CLUSTER_GPUS.columns if c.key != "node")
)


def how_to_get_utilisation(world: World) -> list[Cell]:
    if any(world.snapshot(name).status != "absent" for name in TELEMETRY):
        return []
    return [cell("For other nodes' utilisation, add --prometheus, --gpudash or --ssh.", "dim")]


def _totals(uses: Sequence[NodeUse], scene: Scene) -> list[Cell]:
    totals = type_totals(uses, waiting_gpus(scene.world))
    if not totals:
        return []
    room, note = max(1, scene.height // 3 - 1), next(iter(how_to_get_utilisation(scene.world)), ())
    if len(totals) > room:
        note = cell(
            f"and {len(totals) - room} more types: filter by type:…, or run gpuview free", "dim"
        )
        totals = sorted(totals, key=lambda each: -each.total)[:room]
    return [*render(FREE, totals, scene.width), note]


def _summary(uses: Sequence[NodeUse], scene: Scene) -> Cell:
    if not uses:
        return ()
    free, untyped = sum(use.free for use in uses), untyped_demand(scene.world)
    count = cell(f"{free} free", "good bold") + cell(f" of {sum(len(use.gpus) for use in uses)}")
    return join([count, cell(f"jobs want {untyped} of any type" if untyped else "", "dim")])


def _options(use: NodeUse) -> str:
    """The filter has already narrowed the node's GPUs to the types that it names."""
    gpu = next((gpu for gpu in use.gpus if gpu.state == "free"), use.gpus[0])
    return request_options(use, gpu)


def _preview(use: NodeUse) -> Cell:
    if not use.node.in_service or (use.free and use.obstacle):
        return cell(f"{use.node.name}: ") + node_state(use)
    if use.free:
        return cell("y", "accent") + cell(" copies ", "dim") + cell(_options(use))
    states = {gpu.state for gpu in use.gpus} | {"free", "used"}
    return legend(entry for entry in LEGEND if entry[1] in states)


def _details(use: NodeUse, scene: Scene) -> list[Cell]:
    width, me = scene.width, scene.world.me
    lines = facts(column_facts(NODES, use, "node", "jobs", "users"), width)
    report = next((gpu.report for gpu in use.gpus if gpu.report), None)
    age = format_duration(scene.world.now - report.taken_at) if report else ""
    title = f"GPUs, from {report.origin} {age} ago" if report else "GPUs"
    lines += [*heading(title, width), *render(_GPUS_OF_A_NODE, use.gpus, width, me)]
    if processes := [row for gpu in use.gpus for row in gpu.processes]:
        lines += [*heading("Processes", width), *render(GPU_PROCESSES, processes, width, me)]
    if use.jobs:
        table = SLURM_JOBS if use.node.scheduler == "slurm" else SGE_JOBS
        lines += [
            *heading("Jobs on its GPUs", width),
            *render(table, with_gpu_use(scene.world, use.jobs), width, me),
        ]
    return lines


CLUSTER = View(
    "cluster",
    NODES,
    empty="The scheduler has no node with GPUs.",
    label=lambda use: use.node.name,
    details=_details,
    summary=_summary,
    above=_totals,
    preview=lambda use, _: [_preview(use)],
    copy=_options,
)
