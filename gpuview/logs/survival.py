"""Finds the exceptions after which a program went on, in a log whose lines count no steps."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from gpuview.logs.causes import EXCEPTION
from gpuview.logs.last_error import AFTER_A_FATAL_ERROR, AFTER_AN_ERROR, LINES_READ, ordinary_lines
from gpuview.logs.lines import TRACEBACK, Block
from gpuview.logs.patterns import bounded
from gpuview.logs.progress import is_not_progress, time_stamp
from gpuview.model.log_scan import LogEvent
from gpuview.model.units import MINUTE

LONGEST_SHUTDOWN_S = 10 * MINUTE
COMMON_KINDS = (EXCEPTION.kind, "missing-file", "environment")  # which programs often catch
LAUNCHER_ENDS = bounded("ChildFailedError|exits with return code")

# An error's details are indented or have addresses. Fortran indents any line, but by one space.
_DETAIL = bounded(r"^\s\s|^\t|0x[0-9a-f]{4}")


def is_serious(event: LogEvent) -> bool:
    return event.cause.part in ("cause", "symptom") and event.weight != "minor"


def tells_of_a_lost_rank(event: LogEvent) -> bool:
    return event.cause.part == "echo" or bool(LAUNCHER_ENDS.search(event.line))


def survived_until(events: Sequence[LogEvent], block: Block, has_failed: bool) -> int | None:
    """Returns how many lines follow the last exception that the program survived, if there is one.

    The events are in the order of the log, and `block` is its last.
    """
    own = list(takewhile(lambda event: event.cause.part != "stop", events))
    serious = list(filter(is_serious, own))
    if not serious or not serious[0].exception or serious[0].rank is not None:
        return None
    for event, following in reversed(list(pairwise([*serious, None]))):
        if event and _was_survived(event, following, events, block, has_failed):
            return event.lines_after
    return None


def _was_survived(
    event: LogEvent,
    following: LogEvent | None,
    events: Sequence[LogEvent],
    block: Block,
    has_failed: bool,
) -> bool:
    """Returns whether the program did much else before the following failure, or the log's end.

    Where no other failure follows, the other ranks may only have gone on until they missed it.
    """
    end = len(block) - (following.lines_after + 1 if following else 0)
    start = max(0, len(block) - event.lines_after, end - LINES_READ)
    if not following:
        later = [each for each in events if each.lines_after < event.lines_after]
        is_missed = event.weight == "fatal" and any(map(tells_of_a_lost_rank, later))
        if is_missed or not (has_failed or any(each.cause.part == "stop" for each in later)):
            return False
    lines = [line for line in map(block.line, range(start, end)) if _is_work(line.message)]
    count = ordinary_lines([line.message for line in lines])
    if count > AFTER_A_FATAL_ERROR:
        return True
    times = list(filter(None, (time_stamp(line.text) for line in lines)))
    took_long = bool(times) and times[-1] - times[0] > LONGEST_SHUTDOWN_S
    may_be_caught = event.weight == "error" and event.cause.kind in COMMON_KINDS
    return count > AFTER_AN_ERROR and (took_long or (may_be_caught and following is not None))


def _is_work(message: str) -> bool:
    return not (TRACEBACK in message or is_not_progress(message) or _DETAIL.search(message))
