"""What a job's page shows of its logs."""

from collections.abc import Iterator, Sequence

from gpuview.analysis.verdicts.logs import time_to_finish, with_progress
from gpuview.model.job import JobRow
from gpuview.model.log_scan import LogScan
from gpuview.model.text import plural
from gpuview.model.units import format_duration, format_progress, format_size
from gpuview.text.cells import Cell, cell, join, wrap, wrap_within

LAST_LINES_OF_A_RUNNING_JOB = 3
LONGEST_OTHER_LINE = 3  # screen lines for a log line that does not show the cause
TRACEBACK_START, TRACEBACK_END = 5, 20  # lines


def seconds_to_finish(row: JobRow) -> float | None:
    """Returns the time that a running job still needs, by the progress in its log.

    Returns None if the log does not tell, or the job has stopped making progress.
    """
    is_stuck = any(each.kind in ("hung", "stalled", "silent", "idle") for each in row.findings)
    log, _ = with_progress(row.logs) or (None, None)
    if row.job.state != "RUNNING" or is_stuck or not log:
        return None
    left = time_to_finish(row.job, row.logs)
    return None if left is None else max(0, left.seconds - (log.silent_s or 0))


def progress_in_words(row: JobRow) -> Cell:
    if not (found := with_progress(row.logs)):
        return ()
    _, progress = found
    done = cell(format_progress(100 * progress.done), "bold")
    if progress.of == "job":
        left_s = seconds_to_finish(row)
        left = "" if left_s is None else f"about {format_duration(left_s)} to go"
        return join([done + cell(" of the whole job"), cell(left)])
    part = "this epoch" if progress.of == "epoch" else "its latest bar"
    is_current = row.job.state == "RUNNING" and progress.left_s is not None
    left = f"{format_duration(progress.left_s or 0)} to go in that" if is_current else ""
    return join([done + cell(f" of {part}"), cell(left), cell("the whole is unknown", "dim")])


def _label(log: LogScan, row: JobRow) -> str:
    """Returns the names of the log's streams. One file has both, unless the job names another."""
    has_stderr = any(each.stream == "stderr" for each in row.logs)
    has_both = not has_stderr and log.stream == "stdout" and row.job.stdout is not None
    return "stdout and stderr" if has_both else log.stream


def _shortened(traceback: Sequence[str]) -> Sequence[str]:
    left_out = len(traceback) - TRACEBACK_START - TRACEBACK_END
    if left_out <= 1:
        return traceback
    return [*traceback[:TRACEBACK_START], f"  … {left_out} more lines", *traceback[-TRACEBACK_END:]]


def _excerpt(log: LogScan, row: JobRow, width: int) -> Iterator[Cell]:
    blamed = {finding.log_line for finding in row.findings}
    if (event := log.failure) and event.line in blamed:
        for text in _shortened(event.traceback):
            yield from wrap(cell(text), width)
        yield from wrap(cell(event.line, "bad"), width)
        if event.lines_after:
            yield cell(f"… and {plural(event.lines_after, 'more line')}", "dim")
        return
    count = None if row.job.has_ended else LAST_LINES_OF_A_RUNNING_JOB
    for text in log.last_lines[-count:] if count else log.last_lines:
        if text in blamed:
            yield from wrap(cell(text, "bad"), width)
        else:
            yield from wrap_within(cell(text), width, LONGEST_OTHER_LINE)


def log_lines(row: JobRow, width: int) -> list[Cell]:
    lines: list[Cell] = []
    for log in row.logs:
        is_guess = log.stream in ("stdout", "stderr") and row.job.stdout is None
        age = f"written {format_duration(log.silent_s or 0)} ago" if log.size_bytes else "empty"
        notes = [
            cell(_label(log, row), "head"),
            cell(log.error, "warn") if log.error else cell(age, "dim"),
            cell(log.path, "dim"),
            cell("a guess: its path was not recorded" if is_guess else "", "dim"),
        ]
        lines += wrap(join(notes), width)
        if log.unread_bytes:
            read = format_size(log.size_bytes - log.unread_bytes)
            note = f"! Only the last {read} of its {format_size(log.size_bytes)} were read."
            lines += wrap(cell(note, "warn"), width)
        lines += _excerpt(log, row, width)
    return lines
