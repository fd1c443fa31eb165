"""A row of `gpuview why`: a job, an array's task, or a log file."""

from dataclasses import replace
from typing import Any

from gpuview.analysis.verdicts.judge import findings_of
from gpuview.analysis.verdicts.logs import last_written, with_progress
from gpuview.model.curves import SPEED, Curve, named
from gpuview.model.job import JobRow
from gpuview.tables import column_types
from gpuview.tables.column import Column
from gpuview.tables.table import Table
from gpuview.views.jobs import columns
from gpuview.views.jobs.log_lines import seconds_to_finish
from gpuview.views.jobs.run_columns import CAUSE, CAUSE_LINE, RUNS
from gpuview.views.jobs.slurm_columns import SLURM_JOBS


def is_file(row: JobRow) -> bool:
    return not row.job.scheduler


def _of_a_job(column: Column[JobRow]) -> Column[JobRow]:
    def value(row: JobRow) -> Any:
        is_an_estimate = column.key == "wait_s" and row.job.state == "PENDING"
        return None if is_file(row) or is_an_estimate else column.value(row)

    return replace(column, value=value)


def _log_path(row: JobRow) -> str | None:
    """Returns the path of the log that shows the cause, or else of the log written last."""
    line = CAUSE_LINE.value(row)
    showing = (
        log for log in row.logs for event in (log.failure, log.stop) if event and event.line == line
    )
    log = next(showing, None) or last_written(row.logs) or next(iter(row.logs), None)
    return log.path if log and not log.error else None


def _place(row: JobRow) -> str | None:
    """Returns the place of a stuck rank before that of a failure, which may be only its echo."""
    stuck_first = sorted(findings_of(row), key=lambda each: each.kind not in ("hung", "stalled"))
    return next(filter(None, (finding.place for finding in stuck_first)), None)


def _by_step(row: JobRow) -> list[Curve]:
    return [curve for curve in row.curves if curve.unit == "step"]


def _steps_per_s(row: JobRow) -> float | None:
    """Returns the pace that the job reports, or else its mean since it started."""
    if speed := named(row.curves, SPEED):
        return speed.latest
    log, curve = last_written(row.logs), next(iter(_by_step(row)), None)
    if not (log and curve and row.job.start) or curve.restarts or log.written_at <= row.job.start:
        return None
    return (curve.steps[-1] - curve.steps[0]) / (log.written_at - row.job.start) or None


def _progress_pct(row: JobRow, of_job: bool) -> float | None:
    _, progress = with_progress(row.logs) or (None, None)
    return 100 * progress.done if progress and (progress.of == "job") == of_job else None


_JOB_COLUMNS = {
    column.key: column for column in (*RUNS.columns, *SLURM_JOBS.columns) if column.exported
}

WHY = Table(
    "job",
    (
        *(
            _of_a_job(column)
            for key, column in _JOB_COLUMNS.items()
            if key not in ("findings", "not_checked")
        ),
        columns.FINDINGS,
        columns.NOT_CHECKED,
        _of_a_job(columns.RESTARTS),
        CAUSE,
        CAUSE_LINE,
        Column[JobRow](
            "log_path",
            "Log",
            help="The log that shows the cause, or else the one that was written last",
            value=_log_path,
            type=column_types.TEXT,
        ),
        Column[JobRow](
            "log_silent_s",
            "Silent for",
            help="Since its log was last written",
            value=lambda row: log.silent_s if (log := last_written(row.logs)) else None,
            type=column_types.DURATION,
        ),
        Column[JobRow](
            "progress_pct",
            "Done",
            help="How much of the whole job is done, by its log",
            value=lambda row: _progress_pct(row, of_job=True),
            type=column_types.PROGRESS,
        ),
        Column[JobRow](
            "epoch_progress_pct",
            "Of the epoch",
            help="Where its log tells only of an epoch or of one bar, how much of that is done",
            value=lambda row: _progress_pct(row, of_job=False),
            type=column_types.PROGRESS,
        ),
        Column[JobRow](
            "eta_s",
            "To go",
            help="How long the whole job still needs, at its pace",
            value=seconds_to_finish,
            type=column_types.DURATION,
        ),
        Column[JobRow](
            "place",
            "Place",
            help="The file and line in your own code at which it failed, or is stuck",
            value=_place,
            type=column_types.TEXT,
        ),
        Column[JobRow](
            "step",
            "Step",
            help="The latest step that it has reported",
            value=lambda row: max((round(each.steps[-1]) for each in _by_step(row)), default=None),
            type=column_types.COUNT,
        ),
        Column[JobRow](
            "total_steps",
            "Steps",
            help="How many steps it is to make",
            value=lambda row: next(
                (round(x.total_steps) for x in _by_step(row) if x.total_steps), None
            ),
            type=column_types.COUNT,
        ),
        Column[JobRow](
            "steps_per_s",
            "Steps/s",
            help="Its latest pace",
            value=_steps_per_s,
            type=column_types.AMOUNT,
        ),
        Column[JobRow](
            "last_line",
            "Last line",
            help="The last line of its log",
            value=lambda row: log.last_lines[-1] if (log := last_written(row.logs)) else None,
            type=column_types.TEXT,
        ),
        Column[JobRow](
            "metrics",
            "Metrics",
            help="The latest value of each metric; unknown for a NaN",
            value=lambda row: {x.name: x.latest for x in row.curves if x.name != SPEED},
            type=column_types.SETTINGS,
        ),
    ),
    key=RUNS.key,
    csv_last=(
        "findings",
        "cause",
        "cause_line",
        "log_path",
        "log_silent_s",
        "progress_pct",
        "epoch_progress_pct",
        "eta_s",
        "other_exit_code",
        "peak_has_page_cache",
        "not_checked",
        "restarts",
        "place",
        "submit_line",
        "step",
        "total_steps",
        "steps_per_s",
        "last_line",
        "metrics",
    ),
)
