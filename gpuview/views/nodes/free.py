"""The report of the GPUs that I could get, by type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuview.analysis.placement.capacity import TypeTotals
from gpuview.analysis.placement.fit import NO_MEMORY
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.queue_query import QueueQuery
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.tables import column_types
from gpuview.tables.column import Column
from gpuview.tables.selection import Sort, select
from gpuview.text.cells import Cell, cell, wrap
from gpuview.views.needs import QUEUES, Needs
from gpuview.views.nodes.cluster import CLUSTER_VIEW, PREEMPTION, provisos, totals_by_type
from gpuview.views.nodes.columns import NODES
from gpuview.views.nodes.type_columns import FREE
from gpuview.views.view import Printed, RenderContext, Scope, View

LESS_MEMORY = "A job that asks for less than the default memory may still fit."

_PROVISOS = (
    Column[TypeTotals](
        "available_together",
        "Together",
        help="Where types share a limit, how many GPUs of all of them you could get at once",
        value=lambda totals: totals.shared and totals.shared.at_once,
        type=column_types.COUNT,
    ),
    Column[TypeTotals](
        "doubts",
        "Doubts",
        help="Why you may get fewer than are available, or why their number is unknown",
        value=lambda totals: totals.doubts,
        type=column_types.TEXTS,
    ),
)


def free_by_type(state: ClusterState, scope: Scope) -> list[TypeTotals]:
    """Returns the totals for each GPU type, over the nodes that the filter keeps."""
    wanted = FREE_VIEW.split_filter(scope.filter)[1]
    nodes = select(NODES, CLUSTER_VIEW.rows(state, scope), wanted, Sort(), None).rows
    return totals_by_type(nodes, state, scope.job_time_s)


def _my_advance_reservations(state: ClusterState) -> Iterator[Cell]:
    """Yields a note for each Grid Engine reservation of mine whose GPUs count as reserved."""
    grid = state.snapshots.first(CELL).data
    mine = (
        each.id
        for use in (grid.uses if grid else ())
        for each in use.host.reservations
        if use.gpus_reserved and each.share.gpus and each.owner == state.for_user
    )
    for number in dict.fromkeys(mine):
        yield cell("Your reservation's GPUs count as reserved. Ask for them with ") + cell(
            f"-ar {number}", "accent"
        )


def _notes(rows: Sequence[TypeTotals], state: ClusterState) -> Iterator[Cell]:
    yield from provisos(rows)
    yield from _my_advance_reservations(state)
    for each in rows:
        for options, count in each.available_with.items():
            yield cell(f"{count} of the available {each.type} only with ") + cell(options, "accent")
        if each.blocked:
            where = (
                f" on {each.cluster}"
                if state.settings.has_several_clusters and each.cluster
                else ""
            )
            causes = ", ".join(f"{cause} ({count})" for cause, count in each.blocked_by.items())
            yield cell(f"{each.blocked} free {each.type}{where} out of reach: ") + cell(
                causes, "warn"
            )
    if any(NO_MEMORY in each.blocked_by for each in rows):
        yield cell(LESS_MEMORY, "dim")
    if any(each.may_preempt for each in rows):
        yield cell(PREEMPTION, "dim")
    if wanted := state.waiting.untyped_gpus_wanted:
        yield cell(
            f"Pending jobs also want {column_types.SHARE.format(wanted)} of any type.", "dim"
        )


def _below(rows: Sequence[TypeTotals], context: RenderContext) -> list[Cell]:
    return [line for note in _notes(rows, context.state) for line in wrap(note, context.width)]


def _needs(state: ClusterState, scope: Scope) -> Needs:
    """Returns the cluster view's needs, without the jobs' GPU indices unless a filter uses them.

    Reading which job has which GPU costs as much as reading the queue itself.
    """
    needs = CLUSTER_VIEW.needs(state, scope)
    if scope.filter.only("user", "users", "job", "jobs", "state", "util", "util_pct"):
        return needs
    counts = roles.QUEUE.request(QueueQuery(with_indices=False))
    return needs._replace(optional=[counts if each == QUEUES else each for each in needs.optional])


FREE_VIEW: View[TypeTotals] = View(
    name="free",
    table=replace(
        FREE,
        columns=(*FREE.columns, *_PROVISOS),
        csv_last=(*FREE.csv_last, *(column.key for column in _PROVISOS)),
    ),
    rows=free_by_type,
    needs=_needs,
    adds_up=CLUSTER_VIEW,
    filters_totals=("cluster", "available", "available_for_s"),
    printed=Printed(below=_below),
)
