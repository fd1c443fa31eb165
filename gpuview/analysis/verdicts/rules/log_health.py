"""Finds what a job's log shows before the job ends: silence, a NaN, a crash or a slow pace."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.logs import (
    first_failure,
    last_written,
    time_to_finish,
    with_progress,
)
from gpuview.analysis.verdicts.rule import Rule, has_run, is_running
from gpuview.analysis.verdicts.rules.ending import KINDS_FROM_LOGS, failure_of
from gpuview.logs.causes import NAN_LOSS
from gpuview.logs.progress import reports_progress
from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.job_size import JobSize
from gpuview.model.log_scan import LogScan, latest_nan_lines
from gpuview.model.power import does_work
from gpuview.model.units import MINUTE, format_duration

LEAST_LINES = 5  # before a log has a usual pace
LEAST_STALL_S = MINUTE
LEAST_SILENCE_S = 5 * MINUTE
# An unusual silence lasts so many times the log's usual gap, and so many times its longest.
USUAL_GAPS = 10
LONGEST_GAPS = 2
LONGEST_PAUSE_S = 30 * MINUTE
NANS_IN_A_ROW = 3  # in mixed precision, one may be harmless
TIME_MARGIN = 1.15
# Python writes its buffer when a line has filled it, so the sizes drift as the buffers add up.
BUFFER_BYTES = 8192
LINE_BYTES = 80
MOST_INEXACT_BUFFERS = 4

_UNBUFFER = "PYTHONUNBUFFERED=1 makes Python write each line at once."
_LIGHTNING_BEGINS = re.compile("^Total (FLOPs|estimated model params size)|^Modules in eval mode")
_PAUSE = re.compile(
    r"(?i)\b(saving|(writing|storing) .{0,30}(checkpoint|model|shard)|compil(e|ing)|autotun\w+"
    r"|building|capturing|loading|downloading|initiali[sz]ing|tokeniz\w+|warm(ing)?[- ]?up"
    r"|evaluat(ing|ion)|validati(ng|on))\b(?!.{0,16}\b(loss|acc\w*|done|finished|took)\b)"
)


class Silence(NamedTuple):
    seconds: float
    usual_s: float  # between its lines before
    follows_progress: bool  # its last lines report steps, and so more of them were due

    def __str__(self) -> str:
        silence, usual = format_duration(self.seconds), format_duration(max(1, self.usual_s))
        return f"the log has been silent for {silence}; it wrote every {usual} before"


def tells_of_a_pause(line: str) -> bool:
    """Returns whether the line announces a start-up, compilation, checkpoint or evaluation."""
    return bool(_PAUSE.search(line))


def is_pausing(logs: Sequence[LogScan]) -> bool:
    """Returns whether the job's last line announced a pause, which may still be going on."""
    log = last_written(logs)
    is_recent = log is not None and (log.silent_s or 0) < LONGEST_PAUSE_S
    return bool(log and is_recent and tells_of_a_pause(log.last_lines[-1]))


def _has_a_hidden_bar(logs: Sequence[LogScan]) -> bool:
    """Returns whether Lightning has begun to train, with the bar that draws nothing into a file."""
    has_begun = any(_LIGHTNING_BEGINS.search(line) for log in logs for line in log.last_lines)
    return has_begun and not with_progress(logs)


def _buffers_written(log: LogScan) -> int:
    """Returns how many full buffers the log consists of, or 0 if its size does not show that."""
    count = round(log.size_bytes / BUFFER_BYTES)
    slack = LINE_BYTES * count if count <= MOST_INEXACT_BUFFERS else 0
    return count if abs(log.size_bytes - count * BUFFER_BYTES) <= slack else 0


def _may_be_buffered(job: Job, log: LogScan) -> bool:
    """Returns whether a buffer could hold all that it would have written during its silence."""
    bytes_per_s = log.size_bytes / max(1, log.written_at - (job.start or 0))
    has_flushed = log.size_bytes < BUFFER_BYTES - LINE_BYTES or log.stream == "stderr"
    return not has_flushed and bytes_per_s * (log.silent_s or 0) < LONGEST_GAPS * BUFFER_BYTES


def _explained_silence(evidence: JobEvidence) -> Iterator[Finding]:
    """Yields a note where a log says nothing for a reason that is no sign of trouble."""
    logs = evidence.readable_logs
    log = last_written(logs)
    if not log or (log.silent_s or 0) < LEAST_SILENCE_S:
        return
    if _has_a_hidden_bar(logs):
        message = "Its log shows no progress: Lightning's default bar draws nothing into a file."
        advice = "Give the Trainer callbacks=[TQDMProgressBar()] to see it."
        yield Finding("silent", "info", "no progress bar", message, advice)
    elif _buffers_written(log):
        message = "Its output looks buffered, so its log lags behind it."
        yield Finding("silent", "info", "buffered", message, _UNBUFFER)


def unusual_silence(
    job: Job, logs: Sequence[LogScan], least_s: float = LEAST_SILENCE_S
) -> Silence | None:
    """Returns the logs' silence if it is at least that long, and far longer than their gaps."""
    latest = last_written(logs)
    if not latest or is_pausing(logs) or _has_a_hidden_bar(logs):
        return None
    busiest = max(logs, key=lambda log: log.pace.lines)
    lines, gaps = busiest.pace
    if lines < LEAST_LINES or not (gaps or job.start):
        return None
    usual_s = median(gaps) if gaps else (busiest.written_at - (job.start or 0)) / lines
    silent_s = latest.silent_s or 0
    if blocks := _buffers_written(busiest):
        least_s = max(least_s, LONGEST_GAPS * (busiest.written_at - (job.start or 0)) / blocks)
    if silent_s < max(least_s, USUAL_GAPS * usual_s, LONGEST_GAPS * max(gaps, default=0)):
        return None
    return Silence(silent_s, usual_s, any(map(reports_progress, busiest.last_lines)))


def _silence(evidence: JobEvidence) -> Iterator[Finding]:
    silence = unusual_silence(evidence.job, evidence.readable_logs, least_s=LEAST_STALL_S)
    if not silence:
        yield from _explained_silence(evidence)
        return
    gpus_work = any(does_work(gpu.reading) for gpu in evidence.judged_gpus)
    duration = format_duration(silence.seconds)
    said = (str(silence),)
    log = max(evidence.readable_logs, key=lambda each: each.pace.lines)
    buffered = f" Or its output is buffered. {_UNBUFFER}" * _may_be_buffered(evidence.job, log)
    if silence.seconds < LEAST_SILENCE_S:
        if silence.follows_progress and not gpus_work:
            message = "Its log has stalled. It is too early to say why."
            yield Finding("stalled", "info", f"stalled {duration}", message, evidence=said)
    elif gpus_work:
        message = "Its log has gone silent, though its GPUs work."
        advice = f"It may be in a phase that prints nothing.{buffered}"
        yield Finding("silent", "info", f"silent {duration}", message, advice, said)
    else:
        advice = f"It may be stuck.{buffered}"
        yield Finding(
            "silent", "warn", f"silent {duration}", "Its log has gone silent.", advice, said
        )


def _nan_loss(evidence: JobEvidence) -> Iterator[Finding]:
    job, logs = evidence.job, evidence.readable_logs
    if not (lines := latest_nan_lines(logs)):
        return
    if job.has_ended and ((failure := failure_of(job, logs)) is None or failure.cause is NAN_LOSS):
        return  # one NaN at the end of a good run is harmless, and more are its cause
    yield Finding(
        NAN_LOSS.kind,
        "bad" if len(lines) >= NANS_IN_A_ROW else "warn",
        NAN_LOSS.brief,
        "Its loss has become NaN." if len(lines) > 1 else "Its latest loss is NaN.",
        NAN_LOSS.advice,
        (lines[0],),
        log_line=lines[0],
    )


def _dead_process(evidence: JobEvidence) -> Iterator[Finding]:
    """Finds a process that has died, with no progress since. The script may yet go on."""
    logs = evidence.readable_logs
    log, event = first_failure(logs) or (None, None)
    if not log or not event or event.weight != "fatal":
        return
    if any(other.written_at > log.written_at + MINUTE for other in logs):
        return
    cause = event.cause
    message = f"A process {cause.what}, but the job still runs."
    advice = f"Cancel it unless it recovers. {cause.advice}"
    yield Finding(
        cause.kind, "warn", cause.brief, message, advice, (event.line,), log_line=event.line
    )


def _time_runs_out(evidence: JobEvidence) -> Iterator[Finding]:
    job, logs = evidence.job, evidence.readable_logs
    log, progress = with_progress(logs) or (None, None)
    if not log or not progress or (allowed_s := job.time_left_s) is None:
        return
    whole = time_to_finish(job, logs)
    needed_s, at_least_s = whole or (progress.left_s or 0,) * 2
    enough_s = allowed_s + (log.silent_s or 0) + MINUTE
    if needed_s <= enough_s:
        return
    is_sure = at_least_s > enough_s  # otherwise a slow start-up would explain its pace
    what = "it" if whole else "this epoch alone" if progress.of == "epoch" else "this bar alone"
    pace = f"at its pace {what} needs {format_duration(needed_s)} more"
    size = JobSize(time_s=TIME_MARGIN * ((job.elapsed_s or 0) + needed_s))
    yield Finding(
        "will-time-out",
        "warn" if is_sure else "info",
        "will time out" if is_sure else "may time out",
        f"It {'looks set to' if is_sure else 'may'} reach its time limit first.",
        "Make sure that it saves a checkpoint.",
        (f"{pace}, and has {format_duration(allowed_s)} left", progress.line),
        next_size=size if whole else None,
    )


DEAD_PROCESS = Rule(KINDS_FROM_LOGS, is_running, _dead_process, needs=("logs",))
NAN = Rule(
    (NAN_LOSS.kind,),
    lambda job: is_running(job) or has_run(job),
    _nan_loss,
    needs=("logs",),
    suppresses=("diverged", "plateau", NAN_LOSS.kind),
)
SILENCE = Rule(
    ("silent", "stalled"), is_running, _silence, needs=("logs",), suppresses=("will-time-out",)
)
TIME_RUNS_OUT = Rule(("will-time-out",), is_running, _time_runs_out, needs=("logs",))
