"""All that is read from one log, in memory that does not grow with it."""

from collections.abc import Callable, Iterator
from itertools import islice

from gpuview.logs.first_failure import ending_of
from gpuview.logs.lines import Block
from gpuview.logs.progress import nan_lines, pace_of, progress_of
from gpuview.model.log_scan import LogScan, ScanQuery
from gpuview.model.units import KIB, MIB

BLOCK_BYTES, SHORT_BLOCK_BYTES = 2 * MIB, 256 * KIB
SEARCHED_BYTES = 512 * MIB  # from the end
LAST_LINES = 7

ReadBytes = Callable[[int, int], bytes]  # takes a start and an end


def scanned(log: LogScan, read: ReadBytes, query: ScanQuery) -> LogScan:
    """`log` has the file's size. Of a running job's, only the start and the end are read."""
    size = log.size_bytes
    first_byte = max(0, size - (SHORT_BLOCK_BYTES if query.is_running else SEARCHED_BYTES))
    ending = ending_of(_blocks_backwards(read, first_byte, size), query.has_failed)
    tail_start = max(0, size - SHORT_BLOCK_BYTES)
    tail = Block(_from_a_line_start(read(tail_start, size), tail_start))
    head = Block(read(0, min(tail_start, SHORT_BLOCK_BYTES))) if tail_start else tail
    last_lines = filter(None, map(tail.text, reversed(range(len(tail)))))
    return log._replace(
        unread_bytes=0 if ending.is_settled or query.is_running else first_byte,
        failure=ending.failure,
        stop=ending.stop,
        last_lines=tuple(islice(last_lines, LAST_LINES))[::-1],
        progress=progress_of(head, tail),
        pace=pace_of(tail, share_of_log=1 - tail_start / max(size, 1)),
        nan_lines=nan_lines(tail),
    )


def _from_a_line_start(data: bytes, start: int) -> bytes:
    """Without the rest of a line that began earlier, unless that is all."""
    first_line = data[:SHORT_BLOCK_BYTES].splitlines(keepends=True)[:1] if start else []
    return data.removeprefix(b"".join(first_line)) or data


def _blocks_backwards(read: ReadBytes, first_byte: int, end: int) -> Iterator[Block]:
    """The first one is short, since it is all that most logs need."""
    length = SHORT_BLOCK_BYTES
    while end > first_byte:
        start = max(first_byte, end - length)
        data = _from_a_line_start(_without_cut_traceback(read(start, end), start), start)
        yield Block(data)
        end, length = start if len(data) == 0 else end - len(data), BLOCK_BYTES
        if start == first_byte:
            break


def _without_cut_traceback(data: bytes, start: int) -> bytes:
    """A traceback that began earlier is left to the block that has its start."""
    frame_at = data.find(b'  File "', 0, 4 * KIB) if start else -1
    next_at = data.find(b"Traceback (most", 0, 64 * KIB)
    if frame_at < 0 or 0 <= next_at < frame_at:
        return data
    return data[min(len(data) // 2, 32 * KIB) if next_at < 0 else max(0, next_at - 256) :]
