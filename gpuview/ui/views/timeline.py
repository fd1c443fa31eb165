"""Each GPU's past, and who holds GPUs idle."""

from collections.abc import Sequence

from gpuview.analysis.idle import IdleHolder, count_gpus, coverage
from gpuview.analysis.timeline import Lane
from gpuview.model.readings import WINDOWS
from gpuview.model.text import plural
from gpuview.model.units import format_duration, format_percent
from gpuview.tables.gpus import CLUSTER_GPUS
from gpuview.tables.idle import IDLE
from gpuview.tables.layout import render
from gpuview.tables.timeline import LEGEND, TIMELINE
from gpuview.text.cells import Cell, cell, legend
from gpuview.ui.text import Series, column_facts, facts, graphs, heading
from gpuview.ui.views.cluster import how_to_get_utilisation
from gpuview.ui.views.jobs import gpu_graphs
from gpuview.ui.views.view import Scene, View


def _window(_lanes: Sequence[Lane], scene: Scene) -> Cell:
    world = scene.world
    name = next(name for name, seconds in WINDOWS.items() if seconds == world.timeline_s)
    since_start = world.prometheus.status == world.gpudash.status == "absent"
    return cell(f"last {name}") + cell(", as seen since gpuview started" * since_start, "dim")


def _lane_details(lane: Lane, scene: Scene) -> list[Cell]:
    points = [(sample.time, sample.util_pct) for sample in lane.samples]
    drawn = graphs([Series("Utilisation", points, 100, format_percent)], scene.width, 8)
    return [*drawn, (), *facts(column_facts(TIMELINE, lane), scene.width)]


PAST = View(
    "timeline",
    TIMELINE,
    empty="No node has GPUs.",
    label=lambda lane: f"{lane.node.name} GPU {lane.gpu.reading.label}",
    copy=lambda lane: lane.node.name,
    details=_lane_details,
    summary=_window,
    above=lambda _, scene: how_to_get_utilisation(scene.world),
    preview=lambda _lane, _scene: [legend(LEGEND)],
    window="timeline",
)


def _rule(_holders: Sequence[IdleHolder], scene: Scene) -> list[Cell]:
    """It says how many GPUs were judged, so that no rows cannot pass for no waste."""
    rule, (judged, held) = scene.world.settings, coverage(scene.world)
    text = (
        f"Under {rule.idle_below_pct:g}% for {format_duration(rule.idle_after_s)} or more. "
        f"{judged} of {plural(held, 'held GPU')} have a reading."
    )
    return [cell(text, "dim"), *how_to_get_utilisation(scene.world)]


def _holder_details(holder: IdleHolder, scene: Scene) -> list[Cell]:
    lines = facts(column_facts(IDLE, holder), scene.width)
    lines += [(), *gpu_graphs(holder.job, scene)] if holder.job else []
    return [
        *lines,
        *heading("Idle GPUs", scene.width),
        *render(CLUSTER_GPUS, holder.gpus, scene.width),
    ]


IDLE_HOLDERS = View(
    "idle",
    IDLE,
    empty="No GPU that has a reading is held idle.",
    without_sources="Nothing measures the GPUs from here, so none can be called idle.",
    label=lambda holder: f"Job {holder.job_id}" if holder.job_id else f"{holder.user}",
    copy=lambda holder: holder.job_id or holder.user or "",
    details=_holder_details,
    summary=lambda rows, _: cell(plural(count_gpus(rows), "idle GPU") if rows else "", "warn"),
    above=_rule,
    job=lambda holder, _: holder.job,
)
