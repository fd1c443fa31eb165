"""The table of GPU types: how many of each I could get, and how many are used and queued for."""

from dataclasses import replace

from gpuview.analysis.placement.capacity import TypeTotals
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, cell, join
from gpuview.text.charts import stacked
from gpuview.views.cluster_column import cluster_column
from gpuview.views.nodes.columns import BLOCKED, available_in_words, lasting_in_words


def _share_bar(totals: TypeTotals, width: int) -> Cell:
    parts = [
        (totals.used - totals.idle, "━", "util"),
        (totals.idle, "━", "warn"),
        (totals.reserved, "r", "dim"),
        (totals.down, "x", "bad"),
        (totals.blocked, *BLOCKED),
        (totals.free - totals.blocked, "·", "good"),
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


def range_of_times(totals: TypeTotals) -> Cell:
    """Draws for how long I could have all the available GPUs, and some if that is longer."""
    shortest = lasting_in_words(totals.available_for_s)
    longest = lasting_in_words(totals.longest_s)
    return join([shortest, longest], "-") if totals.available and longest != shortest else shortest


def _wanted(totals: TypeTotals, _width: int) -> Cell:
    if totals.pending is None:
        return UNKNOWN
    amount = totals.pending + (totals.pending_share or 0)
    return cell(column_types.SHARE.format(amount), "" if amount else "dim")


FREE = Table(
    "type",
    (
        cluster_column(lambda t: t.cluster),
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
            priority=3,
            draw=_share_bar,
            min_width=10,
            max_width=24,
            exported=False,
        ),
        _count("free", "Free", "Held by no job, and neither reserved nor broken", ALWAYS),
        Column[TypeTotals](
            "available",
            "For you",
            help="The free GPUs that you could get now, with a job on each node",
            value=lambda t: t.available,
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=lambda t, _: available_in_words(t.available, t.free),
        ),
        Column[TypeTotals](
            "available_for_s",
            "Max time",
            help="The longest time limit for all of those GPUs; after a dash, for some of them",
            value=lambda t: t.available_for_s,
            type=column_types.DURATION,
            priority=ALWAYS,
            draw=lambda t, _: range_of_times(t),
        ),
        _count("total", "Total", "Used, free, reserved and down together", ALWAYS),
        _count("used", "Used", "Held by a job, wholly or in shares", 1),
        _count("reserved", "Reserved", "Unused, but reserved for others", 4),
        _count("down", "Down", "Unused, on a node that takes no jobs; or broken", 2, "bad"),
        replace(
            _count(
                "pending", "Queued", "GPUs asked for by pending jobs that no throttle holds back", 1
            ),
            draw=_wanted,
        ),
        _count("blocked", "Blocked", "Free, but out of your reach", None),
        Column[TypeTotals](
            "free_on",
            "Free on",
            help="Where the free ones are, the most first",
            value=lambda t: t.free_on,
            type=column_types.BY_NODE,
        ),
        Column[TypeTotals](
            "available_on",
            "Where",
            help="The nodes with GPUs for you, and how many, the most first",
            value=lambda t: t.available_on,
            type=column_types.BY_NODE,
            priority=1,
            tone=lambda _: "dim",
            min_width=15,
        ),
        Column[TypeTotals](
            "available_with",
            "Only with",
            help="The account, QoS or reservation that a job has to name to get some of them",
            value=lambda t: t.available_with,
            type=column_types.BY_CAUSE,
        ),
        Column[TypeTotals](
            "blocked_by",
            "Out of reach",
            help="Why you could not get the other free ones",
            value=lambda t: t.blocked_by,
            type=column_types.BY_CAUSE,
            tone=lambda _: "warn",
            min_width=22,
        ),
        Column[TypeTotals](
            "pending_share",
            "Share queued",
            help="Parts of GPUs that pending jobs ask for, as shards or through MPS",
            value=lambda t: t.pending_share,
            type=column_types.SHARE,
        ),
        Column[TypeTotals](
            "may_preempt",
            "Preempt",
            help="Whether your job could get more GPUs by preempting others",
            value=lambda t: t.may_preempt,
            type=column_types.FLAG,
        ),
    ),
    key=lambda totals: (totals.cluster, totals.type),
    csv_last=(
        "cluster",
        "available",
        "available_for_s",
        "available_on",
        "available_with",
        "blocked_by",
        "pending_share",
        "may_preempt",
    ),
)
