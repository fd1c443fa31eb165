"""Finds the first failure in a log.

It is told apart from other ranks' reactions, from the shutdown, and from errors that the program
survived.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from gpuview.logs.causes import EXCEPTION, OOM_KILL, UNEXPLAINED, cause_of
from gpuview.logs.events import events_in
from gpuview.logs.last_error import last_error, tells_of_finishing, went_on
from gpuview.logs.lines import Block, parse_line
from gpuview.logs.patterns import bounded
from gpuview.logs.progress import last_advance
from gpuview.logs.survival import (
    COMMON_KINDS,
    LAUNCHER_ENDS,
    is_serious,
    survived_until,
    tells_of_a_lost_rank,
)
from gpuview.model.hostlist import ranges
from gpuview.model.log_scan import LogEvent

NEAR_LINES = 120  # room for a long message, or for a site's summary of the job
CONTEXT_LINES = 400
MOST_EVENTS = 2000

_FIGURES = bounded(r"\d|\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun) \w{3} +")
_FAILED_EXIT = bounded(r"Exited with exit code|failed \(exitcode|exits with return code")
_TORCHRUN_FAILURE = bounded(
    r"host +: (?P<host>\S+)\n.*rank +: (?P<rank>\d{1,6}) .*\n.*exitcode.*\(pid: (?P<pid>\d+)"
)
_SRUN_FAILURE = bounded(r"srun: error: ([\w.-]+): tasks? (\d[\d,-]{0,200}):")
_HOST_IN_LINE = bounded(r"([\w.-]+):\d+:\d+ \[\d+\] |slurmstepd-([\w.-]+):| ON (\S+) CANCELLED")


class Ending(NamedTuple):
    failure: LogEvent | None = None
    stop: LogEvent | None = None
    is_settled: bool = True  # False if more of the log might have changed the answer
    survived: LogEvent | None = None  # an uncaught exception after which the script went on


class _End(NamedTuple):
    """The last block of a log."""

    block: Block
    start: int  # the line from which the program made no more progress
    text: str  # its last lines

    def went_on(self, event: LogEvent) -> bool:
        at = len(self.block) - 1 - event.lines_after
        return at < 0 or went_on(self.block, at)

    def had_finished(self, event: LogEvent) -> bool:
        """Returns whether the line before the event says that the program's work is done."""
        at = len(self.block) - 2 - event.lines_after
        return at >= 0 and tells_of_finishing(self.block.line(at).message)


def ending_of(blocks: Iterable[Block], has_failed: bool, first_line: str = "") -> Ending:
    """Returns the log's first failure, and the event with which the scheduler stopped the job.

    The blocks come from the end of the log backwards, and are read only as far as needed. Where
    the log's first line comes again, another run may have begun.
    """
    final: list[LogEvent] = []  # the events since the program last made progress
    outlived: list[LogEvent] = []  # the events before that progress
    lines_after = 0
    found_progress = False
    end = _End(Block(b""), 0, "")
    for block in blocks:
        start = len(block)
        if not found_progress:
            advance = last_advance(block)
            found_progress = advance is not None
            start = advance or 0
            if not lines_after:
                end = _End(block, start, _text(block, len(block) - CONTEXT_LINES))
            final[:0] = _located_events(block, range(start, len(block)), lines_after, end.text)
            del final[MOST_EVENTS : -MOST_EVENTS or None]
            if not lines_after and (restart := _start_of_last_run(block, final, first_line)):
                final = [event for event in final if event.lines_after < len(block) - restart]
                return _ending(final, has_failed, end._replace(start=restart))
        if found_progress:
            if _is_explained(final, has_failed):
                return _ending(final, has_failed, end)
            outlived[:0] = _located_events(block, range(start), lines_after, end.text)
            del outlived[MOST_EVENTS:]
            if death := _earlier_death(outlived, final):
                return Ending(death)
        lines_after += len(block)
    return _ending(final, has_failed, end, outlived)._replace(is_settled=False)


def _start_of_last_run(block: Block, events: Sequence[LogEvent], first_line: str) -> int | None:
    """Returns where the log's first line comes again after an earlier run's end, if it does.

    After a mere error that may be a slow rank, so no other event may follow then.
    """
    ends = [event for event in events if event.cause.part == "stop"][:1]
    ends = ends or [event for event in events[-1:] if event.weight == "fatal"]
    if not ends or cause_of(first_line):
        return None
    shape = _FIGURES.sub("", first_line)
    after = range(len(block) - 1, len(block) - 1 - ends[0].lines_after, -1)
    return next((at for at in after if shape and _FIGURES.sub("", block.text(at)) == shape), None)


def _ending(
    final: Sequence[LogEvent], has_failed: bool, end: _End, outlived: Sequence[LogEvent] = ()
) -> Ending:
    """Judges the log's end, without the events up to an exception that the program survived."""
    if lines := survived_until(final, end.block, has_failed):
        outlived = [event for event in final if event.lines_after >= lines]
        final = final[len(outlived) :]
        end = end._replace(start=max(end.start, len(end.block) - lines))
    uncaught = (event for event in outlived if event.exception and event.weight == "fatal")
    return _last_words(final, has_failed, end)._replace(survived=next(uncaught, None))


def _last_words(final: Sequence[LogEvent], has_failed: bool, end: _End) -> Ending:
    """Falls back on the last message that reads like an error, where no known cause is sure."""
    known = _first_failure(final, has_failed, end)
    stop = _stop(final)
    is_vague = not known or known.cause is UNEXPLAINED or known.cause.kind == "missing-file"
    if stop or not is_vague or (known and known.weight != "minor"):
        return Ending(known, stop)
    last = last_error(end.block, end.start, has_failed or any(map(_shows_failure, final)))
    if known and last and known.cause is not UNEXPLAINED:
        # A file is often missing only because an earlier command has failed.
        is_earlier = not last.is_guess and last.lines_after > known.lines_after
        return Ending(last if is_earlier else known)
    is_after_its_work = last and last.is_guess and not has_failed and end.had_finished(last)
    return Ending(known if is_after_its_work else last or known)


def _stop(events: Sequence[LogEvent]) -> LogEvent | None:
    return next((event for event in events if event.cause.part == "stop"), None)


def _shows_failure(event: LogEvent) -> bool:
    return event.cause.part in ("symptom", "shutdown") or (
        event.cause.part == "echo" and event.weight != "minor"
    )


def _is_explained(final: Sequence[LogEvent], has_failed: bool) -> bool:
    has_failed = has_failed or any(map(_shows_failure, final))
    return not has_failed or any(map(is_serious, final)) or _stop(final) is not None


def _may_be_harmless(event: LogEvent, end: _End) -> bool:
    """Returns whether the program may have caught this error, or had done its work before it.

    Only common errors can be caught: a program seldom survives running out of memory or disk space.
    """
    if event.weight == "minor" or event.cause.kind == OOM_KILL.kind:
        return event.cause is not OOM_KILL and not event.exception and end.had_finished(event)
    return event.cause.kind in COMMON_KINDS and event.weight == "error" and end.went_on(event)


def _first_failure(final: Sequence[LogEvent], has_failed: bool, end: _End) -> LogEvent | None:
    # The scheduler reports an out-of-memory kill last, after all that followed from it.
    if kill := next((event for event in final if event.cause is OOM_KILL), None):
        return kill
    events = list(takewhile(lambda event: event.cause.part != "stop", final))
    suspicious = events if has_failed else [x for x in events if not _may_be_harmless(x, end)]
    has_failed = has_failed or any(map(_shows_failure, suspicious))
    events = events if has_failed else suspicious
    if not events or not (has_failed or events[-1].lines_after <= NEAR_LINES):
        return None
    minor = list(_minor_causes(events, NEAR_LINES if has_failed else 0))
    if serious := next(filter(is_serious, events), None):
        # A module that did not load comes before the library that is then missing.
        alike = (
            event
            for event in minor
            if event.cause.kind == serious.cause.kind != EXCEPTION.kind
            and event.lines_after > serious.lines_after
        )
        return next(alike, serious)
    echoes = [event for event in events if event.cause.part == "echo" and has_failed]
    echoes.sort(key=lambda event: event.weight == "minor")
    exits = (event for event in events if _FAILED_EXIT.search(event.line))
    unexplained = [event._replace(cause=UNEXPLAINED, weight="minor") for event in exits]
    return next(iter(minor + echoes + unexplained), None)


def _minor_causes(events: Sequence[LogEvent], within_lines: int) -> Iterator[LogEvent]:
    """Yields the minor causes that are followed closely by the next event or the end of the log."""
    has_serious = any(map(is_serious, events))
    next_places = [*(later.lines_after + 1 for _, later in pairwise(events)), 0]
    for event, next_place in zip(events, next_places, strict=True):
        is_last = not next_place
        is_near = event.lines_after - next_place <= (within_lines if is_last else NEAR_LINES)
        is_minor_cause = event.cause.part == "cause" and event.weight == "minor"
        if is_minor_cause and is_near and (within_lines or is_last or has_serious):
            yield event


def _earlier_death(outlived: Sequence[LogEvent], final: Sequence[LogEvent]) -> LogEvent | None:
    """Returns the event of a process that died before the log's last progress, or None.

    A process may die while others go on writing, or their output may arrive late. If its launcher
    ended too, and the log has a later failure, the job was restarted in between. If a later step
    exited with an error of its own, the script had survived that death.
    """
    has_later_failure = any(event.cause.part != "shutdown" for event in final)
    is_missed = any(map(tells_of_a_lost_rank, final))
    has_later_exit = any(_FAILED_EXIT.search(event.line) for event in final)
    deaths: list[LogEvent] = []
    following: LogEvent | None = None
    for event in reversed(outlived):
        if deaths and event.lines_after > deaths[-1].lines_after + CONTEXT_LINES:
            break
        if has_later_failure and LAUNCHER_ENDS.search(event.line):
            break
        is_reported = (
            following is not None
            and _shows_failure(following)
            and event.lines_after - following.lines_after < NEAR_LINES
        )
        may_be_late_output = event.lines_after < CONTEXT_LINES
        is_confirmed = (
            is_missed
            or event.rank is not None
            or (is_reported and (may_be_late_output or not has_later_exit))
        )
        # A data loader waits for ever for a batch that it could not put in shared memory.
        has_lost_a_batch = event.cause.kind == "shared-memory"
        if is_serious(event) and (has_lost_a_batch or (event.weight == "fatal" and is_confirmed)):
            deaths.append(event)
        following = event
    return deaths[-1] if deaths else None


def _text(block: Block, start: int) -> str:
    places = range(max(0, start), min(len(block), start + CONTEXT_LINES))
    return "\n".join(map(block.text, places))


def _located_events(block: Block, span: range, lines_after: int, last_text: str) -> list[LogEvent]:
    found = list(events_in(block, span, lines_after))
    context = _text(block, found[0][0]) + last_text if found else ""
    by_torchrun = [match.groupdict() for match in _TORCHRUN_FAILURE.finditer(context)]
    by_srun = _SRUN_FAILURE.findall(context)
    return [_with_rank_and_node(event, by_torchrun, by_srun) for _, event in found]


def _with_rank_and_node(
    event: LogEvent, by_torchrun: Sequence[dict[str, str]], by_srun: Sequence[tuple[str, str]]
) -> LogEvent:
    """Returns the event with its rank and node, taken from its line or the launchers' summaries."""
    rank = event.rank
    task = parse_line(event.line).task
    named = _HOST_IN_LINE.search(event.line)
    hosts = [*(named.groups() if named else ()), event.node]
    hosts += (host for host, tasks in by_srun if task and _has_task(tasks, int(task)))
    for failure in by_torchrun:
        if int(failure["rank"]) == rank or f"(pid: {failure['pid']})" in event.line:
            rank = int(failure["rank"])
            hosts.append(failure["host"])
    known = (host for host in hosts if host and host != "localhost")
    return event._replace(rank=rank, node=next(known, None))


def _has_task(tasks: str, task: int) -> bool:
    try:
        return any(task in span for span in ranges(tasks))
    except ValueError:
        return False
