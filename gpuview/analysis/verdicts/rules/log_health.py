"""What its log says of a job that still runs."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from gpuview.analysis.verdicts.logs import (
    first_failure,
    last_written,
    time_to_finish,
    with_progress,
)
from gpuview.logs.causes import NAN_LOSS
from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.job_size import JobSize
from gpuview.model.log_scan import LogScan, latest_nan_lines
from gpuview.model.units import MINUTE, format_duration

LEAST_SILENCE_S, LEAST_LINES = 5 * MINUTE, 5
USUAL_GAPS, LONGEST_GAPS = 10, 2  # a silence lasts longer than so many of each
LONGEST_PAUSE_S = 30 * MINUTE
NANS_IN_A_ROW = 3  # in mixed precision, one may be harmless
TIME_MARGIN = 1.15

_PAUSE = re.compile(
    r"(?i)\b(saving|(writing|storing) .{0,30}(checkpoint|model|shard)|compil(e|ing)|autotun\w+"
    r"|building|capturing|loading|downloading|initiali[sz]ing|tokeniz\w+|warm(ing)?[- ]?up"
    r"|evaluat(ing|ion)|validati(ng|on))\b(?!.{0,16}\b(loss|acc\w*|done|finished|took)\b)"
)


class Silence(NamedTuple):
    seconds: float
    usual_s: float  # between its lines before

    def __str__(self) -> str:
        silence, usual = format_duration(self.seconds), format_duration(max(1, self.usual_s))
        return f"the log has been silent for {silence}; it wrote every {usual} before"


def is_pausing(logs: Sequence[LogScan]) -> bool:
    """Whether its last line tells of a start-up, a compilation, a checkpoint or an evaluation."""
    log = last_written(logs)
    return bool(log and (log.silent_s or 0) < LONGEST_PAUSE_S and _PAUSE.search(log.last_lines[-1]))


def unusual_silence(job: Job, logs: Sequence[LogScan]) -> Silence | None:
    latest = last_written(logs)
    if not latest or is_pausing(logs):
        return None
    busiest = max(logs, key=lambda log: log.pace.lines)
    lines, gaps = busiest.pace
    if lines < LEAST_LINES or not (gaps or job.start):
        return None
    usual_s = median(gaps) if gaps else (busiest.written_at - (job.start or 0)) / lines
    least_s = max(LEAST_SILENCE_S, USUAL_GAPS * usual_s, LONGEST_GAPS * max(gaps, default=0))
    silent_s = latest.silent_s or 0
    return Silence(silent_s, usual_s) if silent_s >= least_s else None


def silent(silence: Silence, gpus_work: bool) -> Finding:
    brief = f"silent {format_duration(silence.seconds)}"
    if gpus_work:
        message = "Its log has gone silent, though its GPUs work."
        advice = "Its output may be buffered; PYTHONUNBUFFERED=1 turns that off."
        return Finding("silent", "info", brief, message, advice, (str(silence),))
    advice = "It may be stuck, or its output buffered; PYTHONUNBUFFERED=1 turns that off."
    return Finding("silent", "warn", brief, "Its log has gone silent.", advice, (str(silence),))


def nan_loss(logs: Sequence[LogScan]) -> Finding | None:
    lines = latest_nan_lines(logs)
    if not lines:
        return None
    return Finding(
        NAN_LOSS.kind,
        "bad" if len(lines) >= NANS_IN_A_ROW else "warn",
        NAN_LOSS.brief,
        "Its loss has become NaN." if len(lines) > 1 else "Its latest loss is NaN.",
        NAN_LOSS.advice,
        (lines[0],),
        log_line=lines[0],
    )


def failure_so_far(logs: Sequence[LogScan]) -> Finding | None:
    """A process has died, and nothing has made progress since. The script may yet go on."""
    log, event = first_failure(logs) or (None, None)
    if not log or not event or event.weight != "fatal":
        return None
    if any(other.written_at > log.written_at + MINUTE for other in logs):
        return None
    cause = event.cause
    message = f"A process {cause.what}, but the job still runs."
    advice = f"Cancel it unless it recovers. {cause.advice}"
    return Finding(
        cause.kind, "warn", cause.brief, message, advice, (event.line,), log_line=event.line
    )


def will_time_out(job: Job, logs: Sequence[LogScan]) -> Iterator[Finding]:
    log, progress = with_progress(logs) or (None, None)
    if not log or not progress or (allowed_s := job.time_left_s) is None:
        return
    whole = time_to_finish(job, logs)
    needed_s, at_least_s = whole or (progress.left_s or 0,) * 2
    if at_least_s <= allowed_s + (log.silent_s or 0) + MINUTE:
        return
    what = "it" if whole else "this epoch alone" if progress.of == "epoch" else "this bar alone"
    pace = f"at its pace {what} needs {format_duration(needed_s)} more"
    size = JobSize(time_s=TIME_MARGIN * ((job.elapsed_s or 0) + needed_s))
    yield Finding(
        "will-time-out",
        "warn",
        "will time out",
        "It looks set to reach its time limit first.",
        "Make sure that it saves a checkpoint.",
        (f"{pace}, and has {format_duration(allowed_s)} left", progress.line),
        next_size=size if whole else None,
    )
