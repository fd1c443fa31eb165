"""How a run ended: the scheduler's verdict, weighed with its log's."""

import signal
from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.verdicts.logs import first_failure, without_survived_errors
from gpuview.logs import causes
from gpuview.logs.causes import UNEXPLAINED
from gpuview.model.finding import Finding, Severity
from gpuview.model.hostlist import node_key
from gpuview.model.job import FAILED_STATES, LEFT_THE_QUEUE, RESIZING, RUNAWAY, Job
from gpuview.model.log_scan import Cause, LogEvent, LogScan, latest_nan_lines
from gpuview.model.units import format_duration, format_size
from gpuview.schedulers.dialects import DIALECTS

LONGEST_LAUNCH_S = 60
GUESS = "That line is a guess: it is only the likeliest one."
KINDS_FROM_LOGS = tuple(
    {each.kind for each in (*causes.CAUSES, causes.EXCEPTION) if each.kind and each.part != "stop"}
)

_BY_STATE = {
    "TIMEOUT": causes.TIME_LIMIT,
    "DEADLINE": causes.TIME_LIMIT,
    "OUT_OF_MEMORY": causes.OOM_KILL,
    "NODE_FAIL": causes.NODE_FAILURE,
    "BOOT_FAIL": causes.NODE_FAILURE,
    "PREEMPTED": causes.PREEMPTED,
    "CANCELLED": causes.CANCELLED,
}
_SEVERITIES: dict[str, Severity] = {causes.CANCELLED.kind: "info", causes.PREEMPTED.kind: "warn"}
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGILL, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT)
_SHELL_CODES = {126: "a command could not be executed", 127: "a command was not found"}


def _signal_name(number: int) -> str:
    known = {each.value: each.name for each in signal.Signals}
    return f"signal {number} ({known[number]})" if number in known else f"signal {number}"


def after_how_long(run: Job) -> str:
    return f" after {format_duration(run.elapsed_s or 0)}" if run.start else " before it started"


def ending(run: Job) -> str:
    """Returns how the run ended, by its scheduler's record alone, in a sentence or two."""
    after = after_how_long(run)
    limit = f" of {format_duration(run.limit_s)}" if run.limit_s else ""
    memory = f" It had {format_size(run.mem_bytes)}." if run.mem_bytes else ""
    said = {
        "PENDING": "It has not started yet.",
        "RUNNING": "It is still running.",
        "SUSPENDED": "It is suspended.",
        LEFT_THE_QUEUE: "It has ended. Accounting does not say yet how."
        if run.start
        else "It left the queue without having been seen to run.",
        RUNAWAY: "Accounting calls it running, but never heard of its end. It is not counted.",
        "COMPLETED": f"It completed{after}.",
        "OUT_OF_MEMORY": f"It ran out of host memory{after}.{memory}",
        "TIMEOUT": f"It was stopped at its time limit{limit}.",
        "CANCELLED": f"It was cancelled{f' by {run.ended_by}' if run.ended_by else ''}{after}.",
        "NODE_FAIL": f"One of its nodes failed{after}. That is not the job's fault.",
        "BOOT_FAIL": "One of its nodes failed to boot. That is not the job's fault.",
        "PREEMPTED": f"It was preempted{after}, to make room for another job.",
        "REQUEUED": f"It was put back in the queue{after}.",
        RESIZING: f"It was resized{after}, and went on.",
        "DEADLINE": "It could not end before its deadline.",
    }.get(run.state) or _exit_in_words(run, after)
    if run.oom_steps and run.state != "OUT_OF_MEMORY":
        said += f" Step {run.oom_steps[0]} ran out of host memory."
    return said


def _exit_in_words(run: Job, after: str) -> str:
    title = DIALECTS[run.scheduler].title
    because = f" {title} says: {run.reason}." if run.reason else ""
    if could_not_open_log(run):
        return f"{title} could not open its log, so its script never ran."
    if run.signal:
        return f"It was killed by {_signal_name(run.signal)}{after}.{because}"
    if run.other_exit_code and not run.exit_code:
        return f"It failed{after}, perhaps with exit code 128, which accounting shows as 0."
    if run.other_exit_code and run.exit_code:
        codes = run.exit_code, run.other_exit_code
        meanings = (f" {code} means that {_meaning(code)}." for code in codes if _meaning(code))
        return (
            f"It failed with exit code {run.exit_code} or {run.other_exit_code}{after}; "
            f"this {title}'s accounting shows both alike.{''.join(meanings)}"
        )
    if code := run.exit_code:
        meaning = f": {said}" if (said := _meaning(code)) else ""
        return f"It failed with exit code {code}{after}{meaning}.{because}"
    return f"It ended as {run.state.lower().replace('_', ' ')}{after}.{because}"


def _meaning(exit_code: int) -> str | None:
    """Returns what a shell means by that exit code, if anything."""
    if 128 < exit_code < 160:
        return f"a command got {_signal_name(exit_code - 128)}"
    return _SHELL_CODES.get(exit_code)


def could_not_open_log(run: Job) -> bool:
    is_marked = run.signal is not None and run.signal == DIALECTS[run.scheduler].no_log_signal
    return is_marked and (run.elapsed_s or 0) <= LONGEST_LAUNCH_S


class Failure(NamedTuple):
    """Why a run did not end well."""

    cause: Cause
    event: LogEvent | None = None  # where a log shows it

    @property
    def is_guess(self) -> bool:
        return bool(self.event and self.event.is_guess)


def failure_in_logs(logs: Sequence[LogScan]) -> Failure | None:
    """Returns the failure that the logs show by themselves."""
    stop = next((log.stop for log in logs if log.stop), None)
    return _weighed(stop and Failure(stop.cause, stop), logs)


def failure_of(run: Job, logs: Sequence[LogScan]) -> Failure | None:
    """Returns the run's failure, or None if it ended well as far as anybody knows."""
    if could_not_open_log(run):
        return Failure(causes.LOG_NOT_OPENED)
    logs = without_survived_errors(run, logs)
    by_scheduler = _BY_STATE.get(run.state)
    if run.oom_steps and by_scheduler is not causes.NODE_FAILURE:
        by_scheduler = causes.OOM_KILL
    if not by_scheduler:
        by_code = Failure(_by_exit_code(run)) if run.state in FAILED_STATES else None
        by_log = failure_in_logs([_without_earlier_stop(log, run) for log in logs])
        if by_code and by_log and by_log.event and by_code.cause is UNEXPLAINED:
            return by_log if by_log.event.is_guess or by_log.cause is not UNEXPLAINED else by_code
        is_sure = by_log and by_log.cause is not UNEXPLAINED and not by_log.is_guess
        return by_log if is_sure else by_code or by_log
    events = filter(None, (event for log in logs for event in (log.failure, log.stop)))
    event = next((each for each in events if each.cause.kind == by_scheduler.kind), None)
    return _weighed(Failure(by_scheduler, event), logs)


def _without_earlier_stop(log: LogScan, run: Job) -> LogScan:
    """Drops the stop of an earlier run from the log of one that ended by itself."""
    if not log.stop or not run.is_ending_known:
        return log
    has_outlived_it = run.state == "COMPLETED" and " STEP " not in log.stop.line
    return log._replace(stop=None) if has_outlived_it or "REQUEUE" in log.stop.line else log


def _weighed(stopped: Failure | None, logs: Sequence[LogScan]) -> Failure | None:
    """Chooses between the scheduler's stop and the logs' failure.

    A job that was stopped may have been dead already, and only have waited for its end.
    """
    _, failure = first_failure(logs) or (None, None)
    by_log = failure and Failure(failure.cause, failure)
    if not stopped:
        return by_log if failure and failure.weight != "minor" else _nan_at_the_end(logs) or by_log
    if not failure or stopped.cause is causes.OOM_KILL:
        return stopped
    if stopped.cause is causes.NODE_FAILURE:
        return by_log if failure.cause is causes.HARDWARE else stopped
    if failure.cause is causes.OOM_KILL:
        return by_log
    # The stop itself makes ranks lose touch, but a timeout has taken minutes.
    is_own = failure.cause.part != "echo" or failure.cause is causes.COLLECTIVE_TIMEOUT
    return by_log if failure.weight == "fatal" and is_own else stopped


def _nan_at_the_end(logs: Sequence[LogScan]) -> Failure | None:
    lines = latest_nan_lines(logs)
    if len(lines) < 2:
        return None
    return Failure(causes.NAN_LOSS, LogEvent(causes.NAN_LOSS, lines[0], "error", lines_after=0))


def _by_exit_code(run: Job) -> Cause:
    if run.other_exit_code:
        return UNEXPLAINED
    if run.exit_code == 127:
        return causes.COMMAND_MISSING
    return (
        causes.CRASH
        if (run.signal or (run.exit_code or 0) - 128) in _CRASH_SIGNALS
        else UNEXPLAINED
    )


def cause_finding(failure: Failure, run: Job | None = None) -> Finding:
    cause, event = failure
    finding = Finding(cause.kind, _SEVERITIES.get(cause.kind, "bad"), cause.brief, "", cause.advice)
    said = ending(run) if run else ""
    if not event:
        told_by_ending = UNEXPLAINED, causes.COMMAND_MISSING, causes.LOG_NOT_OPENED
        if run and cause in (*told_by_ending, _BY_STATE.get(run.state)):
            return finding._replace(message=said)
        return finding._replace(message=f"It {cause.what}.", evidence=(said,))
    finding = finding._replace(evidence=(event.line,), log_line=event.line)
    if run and cause is _BY_STATE.get(run.state):
        return finding._replace(message=said)
    node = _node_of(event, run)
    what, brief = cause.what, cause.brief
    if cause is causes.EXCEPTION and event.exception:
        what, brief = f"raised {event.exception}", event.exception
    place = f" on {node}" if node and (not run or len(run.nodes) > 1) else ""
    if cause.part in ("echo", "stop"):  # whoever wrote that line is not to blame
        message, node = f"It {what}.", None
    elif event.rank is None:
        message = f"It {what}{place}."
    else:
        message = f"Rank {event.rank}{place} {what}."
    if run and run.state == "COMPLETED":
        said = "Its script still exited with 0, so the scheduler calls it completed."
    if cause is UNEXPLAINED and run and run.state in FAILED_STATES:
        message, said = said, ""
    if event.is_guess and not (run and run.state in FAILED_STATES):
        message = "It may have failed: its log ends with what reads like an error."
        finding = finding._replace(severity="warn")
    in_code = None if cause is causes.HARDWARE else event.place
    where = in_code and f"at {in_code}"
    return finding._replace(
        brief=f"{brief}?" if event.is_guess and cause is not UNEXPLAINED else brief,
        message=message,
        evidence=tuple(filter(None, (event.line, GUESS * event.is_guess, where, said))),
        node=node,
        place=in_code,
        rank=None if cause.part in ("echo", "stop") else event.rank,
    )


def _node_of(event: LogEvent, run: Job | None) -> str | None:
    """Returns the node that wrote the line, by the scheduler's name for it."""
    if not run:
        return event.node
    if len(run.nodes) == 1:
        return run.nodes[0]
    return next((node for node in run.nodes if node_key(node) == node_key(event.node or "")), None)
