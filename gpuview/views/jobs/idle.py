"""Who holds GPUs idle or hung."""

from collections.abc import Sequence

from gpuview.analysis.gpus.idle import IdleHolder, count_gpus, coverage, idle_holders
from gpuview.analysis.state import ClusterState
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.tables.layout import render
from gpuview.text.cells import Cell, cell
from gpuview.text.page import facts, heading
from gpuview.views.cluster_column import hidden_page_fields
from gpuview.views.findings import count_badge, verdict_lines
from gpuview.views.gpus.columns import CLUSTER_GPUS
from gpuview.views.gpus.states import gpu_counts
from gpuview.views.jobs.examine import examined
from gpuview.views.jobs.idle_columns import IDLE
from gpuview.views.jobs.use import reading_lines
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    QUEUES,
    READINGS,
    Needs,
    my_recordings,
    processes_and_recordings,
)
from gpuview.views.status import how_to_get_utilisation
from gpuview.views.view import Page, Printed, RenderContext, Scope, View


def _holders(state: ClusterState, _scope: Scope) -> list[IdleHolder]:
    return idle_holders(state.nodes.gpus, state.hung_jobs())


def _unjudged(state: ClusterState, _scope: Scope) -> str | None:
    judged, held = coverage(state.nodes.gpus)
    if judged < held:
        return f"{held - judged} of {plural(held, 'held GPU')} could not be judged"
    return None


def _rule(_holders: Sequence[IdleHolder], context: RenderContext) -> list[Cell]:
    """Returns the lines that state the rule for idleness and how many GPUs it could judge.

    The count keeps an empty table from being mistaken for no waste.
    """
    rule, (judged, held) = context.state.settings, coverage(context.state.nodes.gpus)
    text = (
        f"Under {rule.idle_below_pct:g}% for {format_duration(rule.idle_after_s)} or more, "
        f"or hung. {judged} of {plural(held, 'held GPU')} have a reading."
    )
    lines = [cell(text, "dim")]
    if doubtful := sum(gpu.is_held and gpu.inferred for gpu in context.state.nodes.gpus):
        why = "the source does not say which job has which GPU"
        lines.append(cell(f"For {doubtful} more, {why}.", "dim"))
    return [*lines, *how_to_get_utilisation(context.state)]


def _summary(holders: Sequence[IdleHolder], _context: RenderContext) -> Cell:
    hung = count_gpus([each for each in holders if each.hung_s is not None])
    idle = count_gpus(holders) - hung
    return gpu_counts([count_badge(hung, "hung", "bad"), count_badge(idle, "idle", "warn")])


def _page_lines(holder: IdleHolder, context: RenderContext) -> list[Cell]:
    lines: list[Cell] = []
    if row := holder.job and context.state.jobs.find(holder.job.key):
        readings = reading_lines(examined(row, context.state).evidence, context, row.findings)
        lines = [*verdict_lines(row.findings, context.width), *readings, ()]
    left_out = "job" if holder.job_id else "user", *hidden_page_fields(context.state.settings)
    lines += facts(IDLE.facts(holder, *left_out), context.width)
    return [
        *lines,
        *heading("Idle or hung GPUs", context.width),
        *render(CLUSTER_GPUS, holder.gpus, context.width),
    ]


def _needs(state: ClusterState, scope: Scope) -> Needs:
    queues = [queue for _, queue in state.schedule.queues()]
    if queues and not any(
        job.nodes and job.gpu_amount != 0 for each in queues for job in each.rows
    ):
        return Needs(required=[QUEUES], optional=[ALL_NODES, READINGS])  # nothing is to be measured
    return Needs(
        required=[READINGS],
        fallback=[LOCAL_GPUS, *(my_recordings(state) if state.jobs.readings else ())],
        optional=[ALL_NODES, QUEUES, *processes_and_recordings(state, scope.is_live)],
        depends_on=[QUEUES],  # which tells who holds a GPU
    )


IDLE_VIEW = View(
    name="idle",
    table=IDLE,
    rows=_holders,
    needs=_needs,
    config_name="idle",
    printed=Printed(remarks=[_unjudged], remarks_may_hide_rows=True),
    page=Page(
        title=lambda holder: f"Job {holder.job_id}" if holder.job_id else f"{holder.user}",
        lines=_page_lines,
    ),
    empty="No GPU that has a reading is held idle or hung.",
    without_sources="Nothing measures the GPUs from here, so none can be called idle.",
    summary=_summary,
    above=_rule,
    copy=lambda holder: holder.job_id or holder.user or "",
    job=lambda holder, _: holder.job,
)
