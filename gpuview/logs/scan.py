"""Scans one log for its failure, progress and pace, in memory that does not grow with the log."""

from collections.abc import Callable, Iterator
from itertools import islice

from gpuview.logs.first_failure import ending_of
from gpuview.logs.lines import Block
from gpuview.logs.progress import is_of_trainer, nan_lines, pace_of, progress_of
from gpuview.model.log_scan import LogEvent, LogScan, ScanQuery
from gpuview.model.secrets import masked
from gpuview.model.units import KIB, MIB

BLOCK_BYTES = 2 * MIB
SHORT_BLOCK_BYTES = 256 * KIB
SEARCHED_BYTES = 512 * MIB  # from the end
LONGEST_TRACEBACK_BYTES = 64 * KIB
LAST_LINES = 7

ReadBytes = Callable[[int, int], bytes]  # takes a start and an end


def scanned(log: LogScan, read: ReadBytes, query: ScanQuery) -> LogScan:
    """Returns `log`, which must already have the file's size, with the scan's results filled in.

    For a running job, only the start and the end of the log are read.
    """
    size = log.size_bytes
    first_byte = max(0, size - (SHORT_BLOCK_BYTES if query.is_running else SEARCHED_BYTES))
    tail_start = max(0, size - SHORT_BLOCK_BYTES)
    tail = Block(_from_a_line_start(read(tail_start, size), tail_start))
    head = Block(read(0, min(tail_start, SHORT_BLOCK_BYTES))) if tail_start else tail
    first_line = next(filter(None, map(head.text, range(len(head)))), "")
    blocks = _blocks_backwards(read, first_byte, size) if tail_start else [tail]
    ending = ending_of(blocks, query.has_failed, first_line)
    last_lines = filter(None, map(tail.text, reversed(range(len(tail)))))
    progress = progress_of(head, tail)
    return log._replace(
        unread_bytes=0 if ending.is_settled or query.is_running else first_byte,
        failure=_without_secrets(ending.failure),
        stop=_without_secrets(ending.stop),
        survived=_without_secrets(ending.survived),
        is_of_trainer=is_of_trainer(head, tail),
        last_lines=tuple(map(masked, islice(last_lines, LAST_LINES)))[::-1],
        progress=progress and progress._replace(line=masked(progress.line)),
        pace=pace_of(tail, share_of_log=1 - tail_start / max(size, 1)),
        nan_lines=tuple(map(masked, nan_lines(tail))),
    )


def _without_secrets(event: LogEvent | None) -> LogEvent | None:
    return event and event._replace(
        line=masked(event.line),
        place=event.place and masked(event.place),
        traceback=tuple(map(masked, event.traceback)),
    )


def _from_a_line_start(data: bytes, start: int) -> bytes:
    """Returns the data without the tail of a line that began earlier, unless that is all of it."""
    first_line = data[:SHORT_BLOCK_BYTES].splitlines(keepends=True)[:1] if start else []
    return data.removeprefix(b"".join(first_line)) or data


def _blocks_backwards(read: ReadBytes, first_byte: int, end: int) -> Iterator[Block]:
    """Yields the log's blocks from the end. The first is short, as most logs need no more."""
    length = SHORT_BLOCK_BYTES
    while end > first_byte:
        start = max(first_byte, _before_a_traceback(read, end - length))
        data = _from_a_line_start(read(start, end), start)
        yield Block(data)
        end = end - len(data) if data and start > first_byte else start
        length = BLOCK_BYTES


def _before_a_traceback(read: ReadBytes, cut: int) -> int:
    """Returns the offset at which to cut a block, moved back if it might split a traceback."""
    earliest = max(0, cut - LONGEST_TRACEBACK_BYTES)
    at = read(earliest, max(0, cut + KIB)).find(b"Traceback (most")
    return cut if at < 0 else earliest + at - KIB  # with its prefix, and the line before
