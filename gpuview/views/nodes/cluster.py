"""The cluster view, which shows where GPUs are free: totals by type, and a row for each node."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from gpuview.analysis.failing_nodes import WINDOW_S
from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.node_findings import examined_nodes, reservation_in_words
from gpuview.analysis.placement.capacity import TypeTotals, request_options, type_totals
from gpuview.analysis.placement.doubts import with_doubts
from gpuview.analysis.placement.site_rules import rules_by_cluster
from gpuview.analysis.placement.stranded import STRANDED
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.hostlist import compress
from gpuview.model.job import JobRow
from gpuview.model.source import Request
from gpuview.model.units import format_duration
from gpuview.tables import column_types
from gpuview.tables.layout import render
from gpuview.tables.selection import Sort, select
from gpuview.text.cells import Cell, cell, join, legend, plain, whole_items, wrap
from gpuview.text.page import facts, heading
from gpuview.views.cluster_column import hidden_page_fields
from gpuview.views.findings import verdict_lines
from gpuview.views.gpus.columns import CLUSTER_GPUS
from gpuview.views.gpus.states import trouble_in_words
from gpuview.views.jobs.tables import queue_table
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    QUEUES,
    READINGS,
    Needs,
    processes_and_recordings,
)
from gpuview.views.nodes.columns import (
    COMMON_MARKS,
    NODES,
    NODES_LEGEND,
    RARE_MARKS,
    gpu_marks,
    node_state,
)
from gpuview.views.nodes.type_columns import FREE
from gpuview.views.processes.columns import PROCESSES_OF_A_GPU
from gpuview.views.status import how_to_get_utilisation
from gpuview.views.view import Page, RenderContext, Scope, View

PREEMPTION = "More may be had: a job of yours could preempt some that run."
RECENT_JOBS = roles.PAST_JOBS.request(WINDOW_S, once=True)
# What I could get does not depend on who runs where, so the totals ignore these filter fields.
WHOSE = "user", "users", "job", "jobs"

_GPUS_OF_A_NODE = CLUSTER_GPUS.without("node")
_TOTALS = FREE.with_priorities({"available_on": 5, "blocked_by": 1, "share": 2})


def node_rows(state: ClusterState, _scope: Scope) -> list[NodeUse]:
    found = state.failing_nodes, state.stranded_gpus
    return examined_nodes(state.nodes, state.schedule, *found, state.snapshots, state.now)


def stranded_in_words(uses: Sequence[NodeUse]) -> Cell:
    counts = Counter[str]()
    for use in uses:
        for each in (each for each in use.findings if each.kind == STRANDED):
            counts[each.brief] += sum(gpu.state in ("free", "reserved") for gpu in use.gpus)
    causes = join(
        cell(f"{count} ", "bold") + cell(cause) for cause, count in (+counts).most_common()
    )
    return cell("Unused while jobs wait: ", "dim") + causes if causes else ()


def reservation_lines(uses: Sequence[NodeUse], context: RenderContext) -> list[Cell]:
    """Draws a line for each reservation on these nodes: maintenance first, then by start time."""
    now = context.state.now
    names = {use.node.name for use in uses}
    listed = (
        each for answers in context.state.schedule.schedulers for each in answers.reservations
    )
    return [
        cell(f"{reservation_in_words(each, now)}: ", "warn" if each.is_maintenance else "dim")
        + cell(compress(each.nodes), "dim")
        for each in sorted(listed, key=lambda each: (not each.is_maintenance, each.start))
        if each.end > now and not names.isdisjoint(each.nodes)
    ]


def _needs(state: ClusterState, scope: Scope) -> Needs:
    """Returns the sources that the cluster view needs.

    A day of everybody's runs is read only for a filter on findings, or for a node's page.
    """
    rules = roles.PARTITIONS, roles.LIMITS, roles.RESERVATIONS, roles.NODE_DETAILS
    is_known = state.snapshots.first(roles.PAST_JOBS, WINDOW_S).status != "loading"
    is_asked = not scope.is_typing and scope.filter.only("finding", "findings")
    return Needs(
        required=[ALL_NODES],
        fallback=[READINGS, LOCAL_GPUS],
        optional=[
            QUEUES,
            *(role.request() for role in rules),
            *processes_and_recordings(state, scope.is_live),
        ],
        unlisted=[RECENT_JOBS] if is_known or is_asked else [],
    )


def totals_by_type(
    uses: Sequence[NodeUse], state: ClusterState, job_time_s: float = 0
) -> list[TypeTotals]:
    """Returns the nodes' totals for each GPU type, with any doubts about what is available."""
    by_cluster = state.settings.has_several_clusters
    totals = type_totals(uses, state.waiting, by_cluster, job_time_s)
    return with_doubts(totals, uses, state.schedule, rules_by_cluster(state.snapshots), by_cluster)


def provisos(rows: Sequence[TypeTotals]) -> Iterator[Cell]:
    """Yields a sentence for each reason why I may not get what the rows call available."""
    for shared in dict.fromkeys(each.shared for each in rows if each.shared):
        yield cell(
            f"The available {', '.join(shared.types)} share {' and '.join(shared.causes)}: "
            f"you can get {shared.at_once} of them at once.",
            "warn",
        )
    for doubt in dict.fromkeys(doubt for each in rows for doubt in each.doubts):
        is_counted = any(each.available for each in rows if doubt in each.doubts)
        lead = "You may get fewer" if is_counted else "What you could get is unknown"
        yield cell(f"{lead}: {doubt}.", "warn")


def _totals(uses: Sequence[NodeUse], context: RenderContext) -> list[Cell]:
    state = context.state
    scope = context.scope
    if scope.filter.only(*WHOSE):
        wanted = scope.filter.without(*WHOSE)
        uses = select(NODES, node_rows(state, scope), wanted, Sort(), None).rows
    totals = totals_by_type(uses, state)
    if not totals:
        return []
    room = max(1, context.height // 3 - 1)
    note = next(iter(how_to_get_utilisation(state)), ())
    if any(each.may_preempt for each in totals):
        note = cell(PREEMPTION, "dim")
    if len(totals) > room:
        note = cell(
            f"and {len(totals) - room} more types: filter by type:…, or run gpuview free", "dim"
        )
        totals = sorted(totals, key=lambda each: -each.total)[:room]
    most_notes = context.height // 20
    notes = (
        *(
            line
            for each in islice(provisos(totals), most_notes)
            for line in wrap(each, context.width)
        ),
        stranded_in_words(uses),
        *reservation_lines(uses, context)[:most_notes],
    )
    table = render(_TOTALS.for_settings(state.settings), totals, context.width)
    return [*table, *filter(None, notes), note]


def _summary(uses: Sequence[NodeUse], context: RenderContext) -> Cell:
    if not uses:
        return ()
    free = sum(use.free for use in uses)
    untyped = context.state.waiting.untyped_gpus_wanted
    where = " on these nodes" if context.scope.filter.only(*WHOSE) else ""
    count = cell(f"{free} free of {sum(len(use.gpus) for use in uses)}{where}")
    wanted = f"jobs want {column_types.SHARE.format(untyped)} of any type" if untyped else ""
    trouble = trouble_in_words([gpu for use in uses for gpu in use.gpus])
    return join([trouble, count, cell(wanted, "dim")])


def _preview(use: NodeUse, context: RenderContext) -> list[Cell]:
    """Returns how to get the node's GPUs, or else its state in full, and the key to the symbols."""
    told = cell(f"{use.node.name}: ") + node_state(use)
    if any(each.available for each in use.offers):
        told = cell("y", "accent") + cell(" copies ", "dim") + cell(request_options(use))
    drawn = plain(gpu_marks(use, 0))
    marks = [*(each for each in RARE_MARKS if plain(each[0]) in drawn), *COMMON_MARKS]
    key = whole_items((legend([each]) for each in marks), context.width, "  ")
    # Without their fills, since on a healthy cluster they would be the brightest thing in sight.
    return [told, tuple((text, tone.removesuffix("-badge")) for text, tone in key)]


def _page_lines(use: NodeUse, context: RenderContext) -> list[Cell]:
    width = context.width
    me = context.state.me
    left_out = ["node", "jobs", "users", "findings", *hidden_page_fields(context.state.settings)]
    if not use.node.in_service:  # its finding tells why, and nothing on it is free
        left_out += ["state", "reason", "reason_by", "reason_at", "available", "free", "cpus_free"]
    left_out += [] if use.available else ["available_for_s"]
    left_out += [] if use.gpus else ["gpus", "available", "free"]
    lines = [*verdict_lines(use.findings, width), ()] if use.findings else []
    lines += facts(NODES.facts(use, *left_out), width)
    report = next((gpu.report for gpu in use.gpus if gpu.report), None)
    age = format_duration(context.state.now - report.taken_at) if report else ""
    title = f"GPUs, from {report.origin} {age} ago" if report else "GPUs"
    if use.gpus:
        lines += [*heading(title, width), *render(_GPUS_OF_A_NODE, use.gpus, width, me)]
    if processes := [row for gpu in use.gpus for row in gpu.processes]:
        lines += [*heading("Processes", width), *render(PROCESSES_OF_A_GPU, processes, width, me)]
    if use.jobs:
        rows = [context.state.jobs.find(job.key) or JobRow(job) for job in use.jobs]
        lines += heading("Jobs on its GPUs" if use.gpus else "Jobs", width)
        lines += render(queue_table(use.jobs[0].scheduler), rows, width, me)
    return lines


def _source(use: NodeUse) -> Request:
    return roles.NODES.about(use.node) if use.node.scheduler else READINGS


CLUSTER_VIEW = View(
    name="cluster",
    table=NODES,
    rows=node_rows,
    needs=_needs,
    config_name="cluster",
    page=Page(
        title=lambda use: use.node.name, lines=_page_lines, requests=lambda *_: [RECENT_JOBS]
    ),
    empty="The scheduler has no node.",
    row_source=_source,
    legend=NODES_LEGEND,
    summary=_summary,
    above=_totals,
    preview=_preview,
    preview_height=2,
    copy=request_options,
)
