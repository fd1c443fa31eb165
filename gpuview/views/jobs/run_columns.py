"""The columns of one run of a job, for the history and for the page of a job that has ended."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from gpuview.analysis.history import usage
from gpuview.analysis.verdicts.judge import cause_of_run
from gpuview.model.job import JobRow
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, cell
from gpuview.views.findings import badge
from gpuview.views.jobs import columns
from gpuview.views.jobs.columns import row_key
from gpuview.views.jobs.states import job_trouble


def _exit(row: JobRow, _width: int) -> Cell:
    run = row.job
    if run.signal:
        return cell(f"sig {run.signal}", "bad")
    if run.exit_code and run.other_exit_code:
        return cell(f"{run.exit_code}/{run.other_exit_code}", "bad")
    if run.exit_code:
        return cell(str(run.exit_code), "bad")
    # Accounting also writes 0 for a run that was stopped before it could give a code.
    return cell("0", "dim") if run.exit_code == 0 and run.state == "COMPLETED" else UNKNOWN


def _has_page_cache(row: JobRow) -> bool | None:
    usage = row.job.usage
    return usage.peak_has_page_cache if usage.mem_peak_bytes else None


def _state_or_cause(row: JobRow, width: int) -> Cell:
    """Draws the run's state, or its first finding if that says more than 'failed' or 'running'."""
    first = next(iter(row.findings), None)
    if first and first.log_line and row.job.state in ("FAILED", "COMPLETED"):
        return cell(first.brief, "bad")
    if first and first.severity != "info" and not row.job.has_ended:
        return badge(first)
    return columns.STATE.cell(row, width)


def _run_key(row: JobRow) -> Hashable:
    """Returns a key that tells apart the runs of a requeued job."""
    return row_key(row), None if row.members else row.job.submit, row.job.start


def _hours(figure: str, heading: str, meaning: str, priority: int | None) -> Column[JobRow]:
    """Returns the column for one figure of GpuTime, which names it without its unit."""
    return Column[JobRow](
        f"{figure}_gpu_hours",
        heading,
        help=meaning,
        value=partial(usage.hours_measured, f"{figure}_s"),
        type=column_types.AMOUNT,
        priority=priority,
        label=f"GPU-h {figure.replace('low_', 'in low ').replace('_', ' ')}",
    )


WASTE = (
    replace(
        _hours("wasted", "Wasted", "GPU-hours that were idle, hung or in low use", 3),
        aliases=("wasted",),
    ),
    _hours("idle", "Idle", "GPU-hours in which a GPU was idle; only Prometheus tells them", 6),
    _hours("hung", "Hung", "GPU-hours of spinning in a hang; only Prometheus tells them", 6),
    _hours(
        "maybe_hung", "Hung?", "GPU-hours that may be a hang or light work; not in Wasted", None
    ),
    _hours("low_use", "Low use", "GPU-hours under the low-use line, and not idle", None),
    _hours("measured", "Measured GPU-h", "GPU-hours whose utilisation is known", None),
)

RUNS = Table(
    "run",
    (
        columns.CLUSTER,
        columns.ID,
        replace(columns.NAME, min_width=17),
        columns.USER.with_priority(1),
        columns.GROUP,
        columns.ACCOUNT.with_priority(4),
        columns.PARTITION.with_priority(6),
        columns.QOS,
        replace(columns.STATE, draw=_state_or_cause, min_width=13),
        Column[JobRow](
            "exit_code",
            "Exit",
            help="Its script's exit code, or the signal that ended it",
            value=lambda row: row.job.exit_code,
            type=column_types.COUNT,
            priority=3,
            draw=_exit,
        ),
        Column[JobRow](
            "other_exit_code",
            "Or exit",
            help="A code that its script may have given instead: before 25.11, sacct takes 128 off",
            value=lambda row: row.job.other_exit_code,
            type=column_types.COUNT,
        ),
        Column[JobRow](
            "signal",
            "Signal",
            help="The signal that ended it",
            value=lambda row: row.job.signal,
            type=column_types.COUNT,
        ),
        Column[JobRow](
            "ended_by",
            "Cancelled by",
            help="Who cancelled it",
            value=lambda row: row.job.ended_by,
            type=column_types.USER,
        ),
        columns.SUBMIT,
        columns.START.with_priority(1),
        Column[JobRow](
            "end",
            "End",
            help="When it ended",
            value=lambda row: row.job.end,
            type=column_types.TIME,
            priority=7,
        ),
        Column[JobRow](
            "wait_s",
            "Wait",
            help="From its submission to its start",
            value=lambda row: usage.wait_s(row.job),
            type=column_types.DURATION,
            priority=6,
            aliases=("wait",),
        ),
        Column[JobRow](
            "eligible_wait_s",
            "In line",
            help="Time from becoming eligible to starting",
            value=lambda row: usage.eligible_wait_s(row.job),
            type=column_types.DURATION,
            label="Wait once eligible",
        ),
        replace(columns.TIME, draw=None, help="How long it ran, inside the window or not"),
        columns.LIMIT,
        columns.GPUS,
        columns.GPU_SHARE,
        columns.GPUS_BY_TYPE,
        Column[JobRow](
            "gpu_hours",
            "GPU-h",
            help="GPUs times the hours that lie inside the window",
            value=usage.gpu_hours,
            type=column_types.AMOUNT,
            priority=2,
        ),
        *WASTE,
        Column[JobRow](
            "cost",
            "Cost",
            help="Those GPU-hours at the rates in the settings",
            value=usage.cost,
            type=column_types.MONEY,
            priority=5,
        ),
        replace(columns.GPU_UTIL, help="Its GPUs' mean utilisation; ~ if partly measured"),
        columns.GPU_UTILS.with_priority(9),
        columns.GPU_ORIGIN.with_priority(7),
        Column[JobRow](
            "gpu_coverage_pct",
            "Measured",
            help="The share of its GPU time that a recording or Prometheus has measured",
            value=lambda row: row.job.usage.gpu_coverage_pct,
            type=column_types.PERCENT,
            label="GPU time measured",
        ),
        Column[JobRow](
            "gpu_util_peak_pct",
            "Peak util",
            help="The highest sample that Slurm took; it says nothing of the mean",
            value=lambda row: row.job.usage.gpu_util_peak_pct,
            type=column_types.PERCENT,
            priority=3,
            unread=columns.unread_on_gpus("gpu_util_peak_pct"),
        ),
        replace(
            columns.GPU_MEMORY, priority=8, help="Its GPUs' peak memory, as a share of their total"
        ),
        Column[JobRow](
            "gpu_mem_peak_bytes",
            "GPU peak",
            help="The peak memory on one GPU",
            value=lambda row: row.job.usage.gpu_mem_bytes,
            unread=columns.unread_on_gpus("gpu_mem_bytes"),
            type=column_types.GPU_MEMORY,
        ),
        columns.CPUS.with_priority(5),
        Column[JobRow](
            "cpu_efficiency_pct",
            "CPU eff",
            help="CPU time used, of what it held",
            value=lambda row: usage.cpu_efficiency_pct(row.job),
            type=column_types.PERCENT,
            priority=4,
        ),
        columns.MEMORY.with_priority(5),
        columns.PEAK_MEMORY,
        Column[JobRow](
            "peak_has_page_cache",
            "With cache",
            help="Whether that peak includes the page cache, so that it may have needed far less",
            value=_has_page_cache,
            label="Peak has cache",
            type=column_types.FLAG,
        ),
        Column[JobRow](
            "mem_efficiency_pct",
            "Mem eff",
            help="Peak memory, of what it asked for",
            value=lambda row: usage.memory_efficiency_pct(row.job),
            type=column_types.PERCENT,
            priority=4,
        ),
        Column[JobRow](
            "time_efficiency_pct",
            "Time eff",
            help="Time used, of its limit",
            value=lambda row: usage.time_efficiency_pct(row.job),
            type=column_types.PERCENT,
            priority=8,
        ),
        columns.NODES.with_priority(5),
        Column[JobRow](
            "energy_j",
            "Energy",
            help="The energy of the whole run",
            value=lambda row: row.job.usage.energy_j,
            type=column_types.ENERGY,
            priority=9,
        ),
        columns.WORKDIR,
        Column[JobRow](
            "submit_line",
            "Submit line",
            help="How a job of yours was submitted",
            value=lambda row: row.job.submit_line,
            type=column_types.TEXT,
        ),
        columns.SCHEDULER,
        replace(columns.FINDINGS, exported=False),
    ),
    key=_run_key,
    trouble=job_trouble,
    csv_last=(
        "cluster",
        "eligible_wait_s",
        "gpu_share",
        "wasted_gpu_hours",
        "idle_gpu_hours",
        "measured_gpu_hours",
        "cost",
        "gpu_util_by_gpu",
        "gpu_util_from",
        "gpu_coverage_pct",
        "gpu_util_peak_pct",
        "cause",
        "cause_line",
        "other_exit_code",
        "peak_has_page_cache",
        "findings",
        "not_checked",
        "submit_line",
        "hung_gpu_hours",
        "low_use_gpu_hours",
        "maybe_hung_gpu_hours",
    ),
)

CAUSE = Column[JobRow](
    "cause",
    "Cause",
    help="The kind of the finding that explains its failure",
    value=lambda row: (cause := cause_of_run(row)) and cause.kind,
    priority=ALWAYS,
)
CAUSE_LINE = Column[JobRow](
    "cause_line",
    "Line of its log",
    help="The line of its log that shows that cause",
    value=lambda row: (cause := cause_of_run(row)) and cause.log_line,
    type=column_types.TEXT,
    priority=1,
    min_width=20,
)
