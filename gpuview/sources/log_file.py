"""Reads lines from anywhere in a file, and searches it, in memory that does not grow with it."""

import os
from collections.abc import Iterator
from itertools import accumulate

from gpuview.model.log import TextSearch, without_colours
from gpuview.model.units import KIB, MIB

CHUNK_BYTES = 32 * KIB
SCAN_BYTES = MIB
LONGEST_SCAN_BYTES = 256 * MIB  # a longer line is treated as several lines
OVERLAP_BYTES = 16 * KIB  # so that a word is found across the border of two scans


class LogFile:
    def __init__(self, descriptor: int, size: int, unbroken: range = range(0)) -> None:
        self._descriptor = descriptor
        self._size = size
        self.unbroken = unbroken  # bytes known to hold no line break, so not scanned again

    def _bytes(self, start: int, end: int) -> bytes:
        return os.pread(self._descriptor, max(0, end - start), start)

    def line_end(self, at: int) -> int:
        """Returns the offset just after the first line break at or after byte `at`."""
        for start in range(at, min(self._size, at + LONGEST_SCAN_BYTES), SCAN_BYTES):
            if (found := self._bytes(start, start + SCAN_BYTES).find(b"\n")) >= 0:
                return min(self._size, start + found + 1)
        return min(self._size, at + LONGEST_SCAN_BYTES)

    def _line_start(self, at: int) -> int:
        end = at
        while end > max(0, at - LONGEST_SCAN_BYTES):
            if end - 1 in self.unbroken:
                end = self.unbroken.start
                break
            start = max(0, end - SCAN_BYTES, self.unbroken.stop if self.unbroken.stop < end else 0)
            found = self._bytes(start, end).rfind(b"\n")
            end = start + found + 1
            if found >= 0:
                break
        self.unbroken = max(self.unbroken, range(end, at), key=len)
        return end

    def lines_before(self, end: int) -> Iterator[tuple[int, bytes]]:
        """Yields the offset and bytes of each line before byte `end`, the last line first.

        A very long line is cut to its head, or to its tail if it is a progress bar.
        """
        while end > 0:
            start = max(0, end - CHUNK_BYTES)
            first, *whole = self._bytes(start, end).removesuffix(b"\n").split(b"\n")
            starts = list(accumulate((len(line) + 1 for line in (first, *whole)), initial=start))
            yield from reversed(list(zip(starts[1:], whole, strict=False)))
            if whole and start:
                end = starts[1]
                continue
            end = self._line_start(start)
            is_bar = b"\r" in first.rstrip(b"\r")
            yield end, first if is_bar or end == start else self._bytes(end, end + len(first))

    def find(self, search: TextSearch) -> int | None:
        """Returns an offset in the nearest line that contains the word, ignoring case, or None."""
        at = min(search.from_byte, self._size)
        word = search.word.lower()

        def has_word(data: bytes) -> bool:
            return word in without_colours(data.decode(errors="replace")).lower()

        for first, last in [(at, self._size), (0, at)][:: search.step]:
            for start in range(first, last, SCAN_BYTES)[:: search.step]:
                if has_word(
                    data := self._bytes(start, min(last, start + SCAN_BYTES + OVERLAP_BYTES))
                ):
                    lines = data.split(b"\n")
                    starts = accumulate((len(line) + 1 for line in lines), initial=start)
                    found = (
                        byte for byte, line in zip(starts, lines, strict=False) if has_word(line)
                    )
                    return min(found) if search.step > 0 else max(found)
        return None
