"""The timeline view: who held each GPU over time, and how busy it was."""

from collections.abc import Sequence
from datetime import datetime

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.lanes import Lane, Stretch
from gpuview.analysis.gpus.timeline import node_pasts
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import JobKey
from gpuview.model.readings import WINDOWS
from gpuview.model.recording import SeriesQuery
from gpuview.model.units import HOUR, format_duration, format_percent, format_time
from gpuview.text.cells import Cell, cell, join, legend, wrap
from gpuview.text.charts import util_tone
from gpuview.text.graphs import Series, graphs_within
from gpuview.text.page import labelled
from gpuview.views.gpus.heat_map import FULL_LEGEND, LEGEND, holder_state
from gpuview.views.gpus.states import trouble_in_words
from gpuview.views.gpus.timeline_columns import TIMELINE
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

PIPED_WIDTH = 100
WHEN_WIDTH = 25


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
    pasts = node_pasts(state.nodes, state.past, state.frames, state.now, scope.timeline_s)
    unused_below_pct = state.settings.idle_below_pct
    cursor = scope.timeline_cursor
    hung = state.hung_jobs()

    def hung_s(gpu: HeldGpu) -> float:
        return max((hung.get(job.key, 0) for job in gpu.jobs), default=0) if gpu.is_hung else 0

    return [
        Lane(past, at, unused_below_pct, cursor, hung_s(gpu))
        for past in pasts
        for at, gpu in enumerate(past.gpus)
    ]


def _window(context: RenderContext) -> Cell:
    """Names the time that is shown. A report, which may be read another day, also has the date."""
    name = next(name for name, seconds in WINDOWS.items() if seconds == context.scope.timeline_s)
    day = "" if context.scope.is_live else f"{datetime.fromtimestamp(context.state.now):%b %d}, "
    return cell(f"{day}last {name}")


def _summary(lanes: Sequence[Lane], context: RenderContext) -> Cell:
    return join([_window(context), trouble_in_words([lane.gpu for lane in lanes])])


def _in_words(stretch: Stretch | None, lane: Lane, state: ClusterState) -> Cell:
    if not stretch or (stretch.holder is None and stretch.util_pct is None):
        return cell("nothing is known", "dim")
    holder = stretch.holder
    util_pct = stretch.util_pct
    node = lane.past.node
    is_held = holder_state(holder) == "used"
    busy = cell("no reading" if is_held else "", "dim")
    if util_pct is not None and (is_held or util_pct or not holder):
        busy = cell(f"{format_percent(util_pct)} busy", util_tone(util_pct, is_held))
    if not holder or not is_held:
        return join([cell(holder_state(holder) or "holder unknown"), busy])
    row = state.jobs.find(JobKey(node.scheduler or "", node.cluster, holder.job or ""))
    job = cell(f"job {holder.job}{'?' if holder.inferred else ''}" if holder.job else "")
    return join([cell(holder.user or "", "bold"), job, busy, cell(row.job.name if row else "")])


def _preview(lane: Lane, context: RenderContext) -> list[Cell]:
    time = lane.cursor or lane.past.end
    stretch = next((each for each in lane.stretches() if each.start <= time <= each.end), None)
    when = cell(format_time(time), "accent") if lane.cursor else cell("now", "accent")
    return [
        join([when, cell(_title(lane)), _in_words(stretch, lane, context.state)]),
        legend(LEGEND),
    ]


def _title(lane: Lane) -> str:
    return f"{lane.gpu.node} GPU {lane.gpu.reading.label}"


def _page_lines(lane: Lane, context: RenderContext) -> list[Cell]:
    width = context.width
    lines = []
    points = [(sample.time, sample.util_pct) for sample in lane.samples]
    if (series := Series("Util", [points], 100, format_percent, "util")).has_values:
        lines = [*graphs_within([series], width, context.height // 2), ()]
    for run in reversed(list(lane.runs())):
        when = cell(f"{format_time(run.start)} for {format_duration(run.end - run.start)}", "dim")
        lines += labelled(when, _in_words(run, lane, context.state), WHEN_WIDTH, width)
    return lines


TIMELINE_VIEW = View(
    name="timeline",
    table=TIMELINE,
    rows=_rows,
    needs=_needs,
    config_name="timeline",
    printed=Printed(
        above=lambda _, context: [_window(context)],
        below=lambda rows, context: [(), *wrap(legend(LEGEND), context.width)] if rows else [],
        width_in_a_pipe=PIPED_WIDTH,
    ),
    page=Page(title=_title, lines=_page_lines),
    is_wide=True,
    empty="No node has GPUs.",
    legend=FULL_LEGEND,
    summary=_summary,
    above=lambda _, context: how_to_get_utilisation(context.state),
    preview=_preview,
    preview_height=2,
    copy=lambda lane: lane.gpu.node,
    window="timeline",
)
