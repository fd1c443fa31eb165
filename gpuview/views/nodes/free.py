"""A row for each type of GPU: how many are free, used and wanted."""

from collections.abc import Sequence

from gpuview.analysis.capacity import TypeTotals, type_totals
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.selection import Sort, select
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell
from gpuview.text.charts import stacked
from gpuview.views.needs import ALL_NODES, LOCAL_GPUS, QUEUES, READINGS, Needs, gpu_processes
from gpuview.views.nodes.columns import NODES
from gpuview.views.view import Printed, RenderContext, Scope, View


def _share_bar(totals: TypeTotals, width: int) -> Cell:
    parts = [
        (totals.used - totals.idle, "━", "ramp2"),
        (totals.idle, "━", "warn"),
        (totals.reserved, "r", "dim"),
        (totals.down, "x", "bad"),
        (totals.free, "·", "good"),
    ]
    return stacked(parts, totals.total, width)


def _count(
    key: str, heading: str, meaning: str, priority: int | None, tone: str = ""
) -> Column[TypeTotals]:
    return Column[TypeTotals](
        key,
        heading,
        help=meaning,
        value=lambda totals: getattr(totals, key),
        type=column_types.COUNT,
        priority=priority,
        tone=lambda totals: tone if getattr(totals, key) else "dim",
    )


FREE = Table(
    "type",
    (
        Column[TypeTotals](
            "type",
            "Type",
            help="The scheduler's type of GPU",
            value=lambda t: t.type,
            type=column_types.GPU_TYPE,
            priority=ALWAYS,
            tone=lambda _: "bold",
            min_width=20,
        ),
        Column[TypeTotals](
            "share",
            "",
            help="Used, reserved, down and free, side by side",
            value=lambda t: None,
            priority=2,
            draw=_share_bar,
            min_width=10,
            max_width=24,
            exported=False,
        ),
        _count("free", "Free", "GPUs that a job could get now", ALWAYS, "good bold"),
        _count("total", "Total", "Used, free, reserved and down together", ALWAYS),
        _count("used", "Used", "Held by a job, wholly or in shares", ALWAYS),
        _count("reserved", "Resv", "Unused, but inside a reservation", 1),
        _count("down", "Down", "Unused, on a node that takes no jobs; or lost", 1, "bad"),
        _count("pending", "Wanted", "Asked for by pending jobs", 1),
        _count(
            "blocked", "Blocked", "Of the free: no CPU or memory left, or closed to you", 3, "warn"
        ),
        Column[TypeTotals](
            "free_on",
            "Free on",
            help="Where the free ones are, the most first",
            value=lambda t: t.free_on,
            type=column_types.BY_NODE,
            priority=2,
            tone=lambda _: "dim",
            min_width=12,
        ),
    ),
    key=lambda totals: totals.type,
)


def free_by_type(state: ClusterState, scope: Scope) -> list[TypeTotals]:
    """Totals over the nodes that the filter keeps."""
    nodes = select(NODES, state.nodes.rows, scope.filter, Sort(), None).rows
    return type_totals(nodes, state.waiting.gpus_wanted)


def node_needs(state: ClusterState, _scope: Scope) -> Needs:
    return Needs(
        required=[ALL_NODES],
        fallback=[READINGS, LOCAL_GPUS],
        optional=[QUEUES, roles.PARTITIONS.request(), gpu_processes(state)],
    )


def _of_any_type(_totals: Sequence[TypeTotals], context: RenderContext) -> list[Cell]:
    wanted = context.state.waiting.untyped_gpus_wanted
    return [cell(f"Pending jobs also want {wanted} of any type.", "dim")] if wanted else []


FREE_VIEW = View(
    name="free",
    table=FREE,
    rows=free_by_type,
    needs=node_needs,
    filtered_table=NODES,
    printed=Printed(below=_of_any_type),
)
