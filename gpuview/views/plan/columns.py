"""The plan's table: a row for each partition and GPU type that could run the job."""

from gpuview.analysis.placement.changes import Change
from gpuview.analysis.placement.plan import PlanRow
from gpuview.model.units import format_time
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.schedulers.slurm.option_words import words_of, words_of_placement
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, cell, whole_items
from gpuview.views.cluster_column import cluster_column


def options_of(row: PlanRow, change: Change | None = None) -> str:
    resources = change.resources if change else row.request.resources
    words = [
        *([] if row.is_in_my_cluster else [f"--clusters={row.cluster}"]),
        SLURM.submission_options(change.start.submission if change else row.submission),
        *words_of(resources, row.request.script_options),
        *words_of_placement(row.request),
    ]
    return " ".join(words)


def start_in_words(row: PlanRow, _width: int = 0) -> Cell:
    mark = cell("?", "warn") if row.doubts else ()
    if row.starts_now:
        return cell("now", "good bold") + mark
    if row.start:
        return cell("~", "dim") + cell(format_time(row.start.time)) + mark
    return cell("unknown", "dim") if row.can_start else cell("never", "dim") + mark


def _reason(row: PlanRow, width: int) -> Cell:
    """Draws as many of the reasons as fit whole, and at least the first."""
    if not row.reason:
        return UNKNOWN
    reasons = [cell(each) for each in row.reason.split(", ")]
    return whole_items(reasons, width, ", ") or reasons[0]


def _gpu_type(row: PlanRow) -> str | None:
    resources = row.request.resources
    return resources.gpu_type if resources.gpus else None


PLAN = Table(
    "way",
    (
        cluster_column(lambda row: row.cluster),
        Column[PlanRow](
            "partition",
            "Partition",
            help="A partition that you may use",
            value=lambda row: row.partition,
            type=column_types.LISTED,
            priority=ALWAYS,
            min_width=12,
        ),
        Column[PlanRow](
            "type",
            "Type",
            help="The scheduler's type of GPU",
            value=_gpu_type,
            type=column_types.GPU_TYPE,
            priority=ALWAYS,
            min_width=12,
        ),
        Column[PlanRow](
            "start_estimate",
            "Starts",
            help="Now, never, or ~ an estimate that assumes jobs run to their time limits",
            value=lambda row: row.start and row.start.time,
            type=column_types.TIME,
            priority=ALWAYS,
            draw=start_in_words,
        ),
        Column[PlanRow](
            "starts_now",
            "Starts now",
            help="Whether it would start at once",
            value=lambda row: row.starts_now,
            type=column_types.FLAG,
        ),
        Column[PlanRow](
            "can_start",
            "Can start",
            help="Whether it could ever start as it is",
            value=lambda row: row.can_start,
            type=column_types.FLAG,
        ),
        Column[PlanRow](
            "reason",
            "Why not now",
            help="What keeps it from starting now",
            value=lambda row: row.reason,
            type=column_types.TEXT,
            priority=ALWAYS,
            draw=_reason,
            min_width=28,
        ),
        Column[PlanRow](
            "change",
            "Or else",
            help="The smallest change with which it would start now",
            value=lambda row: row.changes[0].text if row.changes else None,
            type=column_types.TEXT,
            priority=1,
            tone=lambda _: "good",
            min_width=34,
        ),
        Column[PlanRow](
            "options",
            "Options",
            help="The options to give to sbatch or srun",
            value=options_of,
            type=column_types.TEXT,
        ),
        Column[PlanRow](
            "change_options",
            "With the change",
            help="The options for sbatch or srun, with the suggested change",
            value=lambda row: options_of(row, row.changes[0]) if row.changes else None,
            type=column_types.TEXT,
        ),
        Column[PlanRow](
            "doubts",
            "Doubts",
            help="What the site has, and a plan leaves out, that may overrule the row",
            value=lambda row: row.doubts,
            type=column_types.TEXTS,
        ),
    ),
    key=lambda row: (row.cluster, row.partition, row.request.resources.gpu_type),
    csv_last=("cluster", "doubts"),
)
