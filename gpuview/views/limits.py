"""The view of my limits, with how much of each is used, and of my fair share."""

from collections.abc import Callable, Sequence

from gpuview.analysis.placement.my_limits import LimitRow, my_limits
from gpuview.analysis.placement.site_rules import rules_by_cluster
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.finding import Severity
from gpuview.model.limits import RUNNING_JOBS, Limit
from gpuview.model.units import MINUTE, percent
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, cell, plain
from gpuview.text.charts import percent_gauge
from gpuview.text.page import facts
from gpuview.views.cluster_column import cluster_column
from gpuview.views.needs import Needs
from gpuview.views.view import Page, Printed, RenderContext, Scope, View

FAIR_SHARE = "fairshare"
NO_LIMITS = "No limit applies to you, and jobs are not ranked by fair share."

_OVER = {
    "group": "in all",
    "user": "for you",
    "account": "for the account",
    "job": "a job",
    "node": "a node",
}


def _resource(row: LimitRow) -> str:
    if not (limit := row.limit):
        return FAIR_SHARE
    if not limit.measure.endswith("seconds"):
        return limit.resource
    return "minutes" if limit.resource == RUNNING_JOBS else f"{limit.resource}-minutes"


def _in_words(row: LimitRow) -> str:
    if not (limit := row.limit):
        return "fair share, from 0 to 1"
    what = limit.what + (
        "s"
        if limit.measure in ("amount", "minimum") and limit.resource not in ("mem", "billing")
        else ""
    )
    if limit.measure == "budget seconds":
        return f"budget of {what}"
    if limit.measure == "running seconds" and limit.is_shared:
        what = f"running {what}"
    return f"{what} {_OVER[limit.over]}{', at least' if limit.measure == 'minimum' else ''}"


def _used(limit: Limit) -> float | None:
    return limit.used - limit.promised if limit.is_shared else None


def _left(limit: Limit) -> float | None:
    return max(0, limit.limit - limit.used) if limit.is_shared else None


def _figure(
    key: str, heading: str, meaning: str, read: Callable[[Limit], float | None]
) -> Column[LimitRow]:
    """Returns a column for one figure of a limit.

    Times are exported in minutes, as the scheduler has them, and drawn in hours.
    """

    def value(row: LimitRow) -> float | None:
        if not row.limit:
            return row.fair_share if key == "used" else None
        amount = read(row.limit)
        return amount / MINUTE if amount and row.limit.measure.endswith("seconds") else amount

    def draw(row: LimitRow, _width: int) -> Cell:
        if (amount := read(row.limit) if row.limit else value(row)) is None:
            return UNKNOWN
        return cell(row.limit.figure(amount) if row.limit else f"{amount:.2f}")

    return Column[LimitRow](
        key, heading, help=meaning, value=value, type=column_types.SHARE, priority=ALWAYS, draw=draw
    )


def _fullness_pct(row: LimitRow) -> float | None:
    limit = row.limit
    return percent(limit.used, limit.limit) if limit and limit.is_shared else None


def _trouble(row: LimitRow) -> Severity | None:
    return "warn" if row.limit and row.limit.limit and _left(row.limit) == 0 else None


def _gauge(row: LimitRow, width: int) -> Cell:
    pct = _fullness_pct(row)
    return () if pct is None else percent_gauge(min(pct, 100), width, _trouble(row) or "util", "")


LIMITS = Table(
    "limit",
    (
        cluster_column(lambda row: row.cluster),
        Column[LimitRow](
            "scope",
            "Set by",
            help="What sets it: a qos, an account, or your own association as a user",
            value=lambda row: row.limit.scope if row.limit else "user",
            priority=ALWAYS,
            tone=lambda _: "dim",
        ),
        Column[LimitRow](
            "name",
            "Name",
            help="The name of the qos, account or user that sets it",
            value=lambda row: row.limit.name if row.limit else row.user,
            type=column_types.NAME,
            priority=ALWAYS,
            min_width=10,
        ),
        Column[LimitRow](
            "account",
            "Account",
            help="The account, if the limit applies to only one of yours",
            value=lambda row: row.account,
            priority=1,
            label="Account",
            min_width=8,
        ),
        Column[LimitRow](
            "partition",
            "Partition",
            help="The partition, if the limit applies to only one",
            value=lambda row: row.partition,
            type=column_types.LISTED,
            priority=2,
        ),
        Column[LimitRow](
            "what",
            "What",
            help="What it counts",
            value=_in_words,
            type=column_types.TEXT,
            priority=ALWAYS,
            exported=False,
            min_width=22,
        ),
        Column[LimitRow](
            "resource",
            "Resource",
            help="Such as gpu, gpu:h100, mem in bytes, job, gpu-minutes or fairshare",
            value=_resource,
        ),
        _figure("limit", "Limit", "The limit", lambda limit: limit.limit),
        _figure("used", "Used", "How much of it is in use or spent; or your fair share", _used),
        _figure(
            "left",
            "Left",
            "What is left; for a budget, less what running jobs may still take",
            _left,
        ),
        Column[LimitRow](
            "fullness",
            "",
            help="How full it is",
            value=_fullness_pct,
            priority=2,
            draw=_gauge,
            min_width=11,
            max_width=24,
            exported=False,
        ),
        Column[LimitRow](
            "setting",
            "Setting",
            help="Slurm's name for it",
            value=lambda row: row.limit and row.limit.setting,
            priority=3,
            tone=lambda _: "dim",
        ),
    ),
    key=lambda row: (
        *row[3:5],
        row.cluster,
        row.limit and (row.limit.name, row.limit.scope, row.limit.setting, row.limit.resource),
    ),
    trouble=_trouble,
    csv_last=("cluster",),
)


def _rows(state: ClusterState, _scope: Scope) -> Sequence[LimitRow]:
    return [
        row
        for (_, cluster), rules in rules_by_cluster(state.snapshots).items()
        for row in my_limits(rules, cluster, state.for_user)
    ]


def _page_lines(row: LimitRow, context: RenderContext) -> list[Cell]:
    drawn = [
        (c.label or c.heading, plain(c.cell(row, 0)))
        for c in LIMITS.columns
        if c.heading and c.key != "resource" and c.value(row) is not None
    ]
    return facts(drawn, context.width, across=1)


LIMITS_VIEW = View(
    name="limits",
    table=LIMITS,
    rows=_rows,
    needs=lambda *_: Needs(
        required=[roles.LIMITS.request()], optional=[roles.PARTITIONS.request(scheduler=SLURM.name)]
    ),
    config_name="limits",
    printed=Printed(
        below=lambda rows, context: [] if rows or context.scope.filter else [cell(NO_LIMITS)]
    ),
    page=Page(title=_in_words, lines=_page_lines),
    empty=NO_LIMITS,
)
