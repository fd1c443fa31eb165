"""Which logs to read for a job, and what the streams of one job say together."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from gpuview.analysis.log_paths import LogPlaces, job_logs, with_remembered_logs
from gpuview.logs.causes import UNEXPLAINED
from gpuview.logs.progress import reports_progress
from gpuview.logs.survival import LONGEST_SHUTDOWN_S, tells_of_a_lost_rank
from gpuview.model.job import FAILED_STATES, Job, JobRow
from gpuview.model.log import CLOCK_SLACK_S, NO_SUCH_FILE, OtherLogs
from gpuview.model.log_scan import LogEvent, LogScan, Progress, ScanQuery
from gpuview.model.units import MINUTE

# A table reads the logs of so many of my jobs.
MOST_RUNNING = 50
MOST_FAILED = 200
# A pace is worked out from this share of the work, or from so many reports.
LEAST_DONE = 0.01
STEADY_REPORTS = 20
LONGEST_START_UP_S = 15 * MINUTE


class TimeLeft(NamedTuple):
    seconds: float
    at_least_s: float  # if as much as may be of its time so far was its start-up


def scan_query(job: Job, places: LogPlaces, patterns: Iterable[str] = ()) -> ScanQuery:
    """Returns the query for the job's own logs, and for other files that match the patterns."""
    files = tuple(job_logs(with_remembered_logs(job, places)).items())
    end = job.end if job.has_ended and job.end else math.inf
    others = OtherLogs(tuple(dict.fromkeys(patterns)), job.start or 0, end)
    return ScanQuery(job.run_key, files, not job.has_ended, job.state in FAILED_STATES, others)


def scans_of_running(jobs: Iterable[Job]) -> frozenset[ScanQuery]:
    """Returns the queries for the first running jobs. An interactive job has no log."""
    running = (job for job in jobs if job.state == "RUNNING" and job.stdout is not None)
    return frozenset(scan_query(job, {}) for job in islice(running, MOST_RUNNING))


def scans_of_failed(rows: Iterable[JobRow], me: str, places: LogPlaces) -> frozenset[ScanQuery]:
    runs = (row.job for row in rows if row.job.user == me)
    failed = (run for run in runs if run.state in FAILED_STATES and run.start)
    return frozenset(scan_query(run, places) for run in islice(failed, MOST_FAILED))


def own_logs(job: Job, scans: Sequence[LogScan]) -> tuple[LogScan, ...]:
    """Returns the scans, with an error in place of a file that another run has written.

    A file whose path was only a guess is left out if it does not exist.
    """

    def checked(scan: LogScan) -> LogScan:
        if scan.error or not scan.size_bytes:
            return scan
        is_named_after_it = job.raw_id in scan.path or job.number in scan.path
        may_be_reused = not is_named_after_it or job.state in ("REQUEUED", "NODE_FAIL", "PREEMPTED")
        if scan.written_at < (job.start or 0) - CLOCK_SLACK_S:
            return LogScan(scan.stream, scan.path, "it was last written before this run")
        if (
            job.has_ended
            and job.end
            and may_be_reused
            and scan.written_at > job.end + CLOCK_SLACK_S
        ):
            return LogScan(scan.stream, scan.path, "a later run has written to it")
        return scan

    is_guess = job.stdout is None
    found = [scan for scan in scans if not (is_guess and scan.error == NO_SUCH_FILE)]
    return tuple(map(checked, found or scans[:1]))


def logs_until_its_end(job: Job, logs: Sequence[LogScan]) -> list[LogScan]:
    """Returns the logs whose silence can be timed: for an ended run, up to its end.

    The scheduler's message on stopping a job hides when that file had last been written.
    """
    if not job.has_ended:
        return list(logs)
    return [log._replace(read_at=job.end or 0) for log in logs if not log.stop]


def last_written(logs: Sequence[LogScan]) -> LogScan | None:
    written = (log for log in logs if log.last_lines)
    return max(written, key=lambda log: log.written_at, default=None)


def first_failure(logs: Sequence[LogScan]) -> tuple[LogScan, LogEvent] | None:
    """Returns the most telling failure of any stream, and of equal ones that in stderr.

    Streams have no common clock, so which one came first is unknown.
    """

    def rank(found: tuple[LogScan, LogEvent]) -> tuple[bool, ...]:
        event = found[1]
        is_echo = event.cause.part == "echo"
        return (
            event.cause is UNEXPLAINED,
            event.is_guess,
            event.weight == "minor",
            is_echo,
            event.cause.part == "symptom",
            event.weight != "fatal",
        )

    found = ((log, log.failure) for log in reversed(logs) if log.failure)
    return min(found, key=rank, default=None)


def without_survived_errors(run: Job, logs: Sequence[LogScan]) -> list[LogScan]:
    """Returns the logs of a failed run, without an exception that another log went on long after.

    The scheduler's last line hides when a log was written, but a job that still advanced at its
    time limit had not died.
    """
    advancing = [log for log in logs if any(map(reports_progress, log.last_lines))]
    is_missed = any(log.failure and tells_of_a_lost_rank(log.failure) for log in logs)

    def checked(log: LogScan) -> LogScan:
        event = log.failure
        if not event or not event.exception or event.rank is not None:
            return log
        advanced_at = max((other.written_at for other in advancing if other is not log), default=0)
        ran_to_its_limit = run.state == "TIMEOUT" and log.stop
        if advanced_at - log.written_at > (-MINUTE if ran_to_its_limit else LONGEST_SHUTDOWN_S):
            return log._replace(failure=None, survived=event if event.weight == "fatal" else None)
        return log

    return list(map(checked, logs) if run.state in FAILED_STATES and not is_missed else logs)


def with_progress(logs: Sequence[LogScan]) -> tuple[LogScan, Progress] | None:
    """Returns a log and its progress. The progress of the whole job comes before an epoch's.

    Transformers' Trainer draws one bar for all epochs, often not in the stream of its records.
    """
    has_trainer = any(log.is_of_trainer for log in logs)
    found = (
        (log, each._replace(of="job") if has_trainer and each.is_first_bar else each)
        for log in logs
        if (each := log.progress)
    )
    return max(found, key=lambda each: (each[1].of == "job", each[0].written_at), default=None)


def time_to_finish(job: Job, logs: Sequence[LogScan]) -> TimeLeft | None:
    """Returns the time that the job needed at its last report, by the log's clock or its pace."""
    log, progress = with_progress(logs) or (None, None)
    if not log or not progress or progress.of != "job":
        return None
    if progress.left_s is not None:
        return TimeLeft(progress.left_s, progress.left_s)
    done_here = progress.done - (progress.done_at_first or 0)
    is_steady = done_here >= LEAST_DONE or (done_here > 0 and log.pace.lines >= STEADY_REPORTS)
    if not job.start or not is_steady or (spent_s := log.written_at - job.start) <= 0:
        return None
    to_do = (1 - progress.done) / done_here
    return TimeLeft(to_do * spent_s, to_do * max(spent_s / 2, spent_s - LONGEST_START_UP_S))
