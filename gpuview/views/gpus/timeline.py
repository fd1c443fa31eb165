"""Each GPU's past."""

from collections.abc import Sequence

from gpuview.analysis.state import ClusterState
from gpuview.analysis.timeline import Lane, lanes
from gpuview.model import roles
from gpuview.model.readings import WINDOWS
from gpuview.model.recording import SeriesQuery
from gpuview.model.units import HOUR, format_percent
from gpuview.text.cells import Cell, cell, legend
from gpuview.text.page import Series, facts, graphs
from gpuview.views.gpus.timeline_columns import TIMELINE, TIMELINE_LEGEND
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    QUEUES,
    READINGS,
    Needs,
    processes_and_recordings,
    reservations,
)
from gpuview.views.status import how_to_get_utilisation
from gpuview.views.view import Page, Printed, RenderContext, Scope, View


def _needs(state: ClusterState, scope: Scope) -> Needs:
    optional = [QUEUES, *processes_and_recordings(state, scope.is_live)]
    optional.append(roles.RECORDED_SERIES.request(SeriesQuery(window_s=scope.timeline_s)))
    if scope.timeline_s != HOUR:
        optional.append(roles.PAST_READINGS.request(scope.timeline_s))
    if state.past.lacks_owners:
        optional.append(roles.PAST_JOBS.request(scope.timeline_s))
    return Needs(
        required=[roles.HOUR_OF_READINGS.request()],
        fallback=[ALL_NODES, READINGS, LOCAL_GPUS],
        optional=optional,
        depends_on=[ALL_NODES],
        unlisted=reservations(state),
    )


def _rows(state: ClusterState, scope: Scope) -> list[Lane]:
    return lanes(state.nodes, state.past, state.frames, state.now, scope.timeline_s)


def _window(_lanes: Sequence[Lane], context: RenderContext) -> Cell:
    name = next(name for name, seconds in WINDOWS.items() if seconds == context.scope.timeline_s)
    if context.state.snapshots.are_absent(roles.HOUR_OF_READINGS):
        return cell(f"last {name}") + cell(", as seen since gpuview started", "dim")
    return cell(f"last {name}")


def _page_lines(lane: Lane, context: RenderContext) -> list[Cell]:
    points = [(sample.time, sample.util_pct) for sample in lane.samples]
    drawn = graphs([Series("Utilisation", points, 100, format_percent)], context.width, 8)
    return [*drawn, (), *facts(TIMELINE.facts(lane), context.width)]


TIMELINE_VIEW = View(
    name="timeline",
    table=TIMELINE,
    rows=_rows,
    needs=_needs,
    config_name="timeline",
    printed=Printed(below=lambda rows, _: [(), legend(TIMELINE_LEGEND)] if rows else []),
    page=Page(
        title=lambda lane: f"{lane.gpu.node} GPU {lane.gpu.reading.label}", lines=_page_lines
    ),
    empty="No node has GPUs.",
    legend=TIMELINE_LEGEND,
    summary=_window,
    above=lambda _, context: how_to_get_utilisation(context.state),
    preview=lambda _lane, _context: [legend(TIMELINE_LEGEND)],
    copy=lambda lane: lane.gpu.node,
    window="timeline",
)
