"""Follows one file of metrics, reading on from where the last read stopped."""

import os
from collections.abc import Iterator

from gpuview.curves.in_loggers import CsvCurves, EventCurves, WandbCurves
from gpuview.curves.in_logs import LogCurves
from gpuview.model.curves import Curve, Detail, RunSettings
from gpuview.model.log import LogQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.units import KIB, MIB
from gpuview.sources.logs import opened

BLOCK_BYTES = MIB
COMPARED_BYTES = 256  # at the file's start, and before the place at which reading stopped
BUCKETS: dict[Detail, int] = {"row": 40, "page": 120, "whole": 400}
# Of a larger log only so much is read, in evenly spaced pieces.
SAMPLED_BYTES: dict[Detail, float] = {"row": MIB, "page": 8 * MIB, "whole": float("inf")}
PIECE_BYTES = 32 * KIB
LARGEST_FOR_A_ROW = 16 * MIB  # a logger's file cannot be sampled

Parser = LogCurves | EventCurves | WandbCurves | CsvCurves


def _parser(path: str, detail: Detail) -> Parser:
    name, buckets = os.path.basename(path), BUCKETS[detail]
    if "tfevents" in name:
        return EventCurves(buckets)
    if name.endswith(".wandb"):
        return WandbCurves(buckets)
    return CsvCurves(buckets) if name.lower().endswith(".csv") else LogCurves(buckets)


class CurveFile:
    def __init__(self, path: str, detail: Detail, is_growing: bool) -> None:
        self.path = path
        self._detail = detail
        self._is_growing = is_growing
        self._begin_again()

    def _begin_again(self) -> None:
        self._parser = _parser(self.path, self._detail)
        self._read_to = 0
        self._marks = b""
        self._seen: tuple[int, float] | None = None
        self.curves: list[Curve] = []
        self.settings: RunSettings = ()

    def update(self) -> None:
        """Reads what is new, or all of a file that was rewritten. Raises SourceError."""
        with opened(LogQuery(self.path)) as (descriptor, status, _):
            if self._seen == (status.st_size, status.st_mtime):
                return
            if self._marks_in(descriptor) != self._marks:
                self._begin_again()
            self._seen = status.st_size, status.st_mtime
            try:
                self._read(descriptor, status.st_size)
            except ValueError as error:
                raise SourceError(str(error)) from None
            finally:
                self._marks = self._marks_in(descriptor)
                self.curves = self._parser.curves(status.st_mtime)
                if isinstance(self._parser, LogCurves):
                    self.settings = self._parser.settings()

    def _marks_in(self, descriptor: int) -> bytes:
        size = min(COMPARED_BYTES, self._read_to)
        return os.pread(descriptor, size, 0) + os.pread(descriptor, size, self._read_to - size)

    def _read(self, descriptor: int, size: int) -> None:
        is_a_log = isinstance(self._parser, LogCurves)
        if not is_a_log and self._detail == "row" and size - self._read_to > LARGEST_FOR_A_ROW:
            return
        for start in self._pieces(size) if is_a_log else ():
            data = os.pread(descriptor, PIECE_BYTES, start)
            skipped = (
                len(data.splitlines(keepends=True)[0]) if start > self._read_to and data else 0
            )
            self._parser.feed(data[skipped:], start + skipped, 0)
            self._read_to = start + PIECE_BYTES
        is_amid_a_line = self._read_to and is_a_log and self._has_skipped(descriptor)
        while self._read_to < size:
            data = os.pread(descriptor, BLOCK_BYTES, self._read_to)
            if is_amid_a_line and data:
                self._read_to += len(data.splitlines(keepends=True)[0])
                is_amid_a_line = False
                continue
            used = self._parser.feed(data, self._read_to, len(data) / size)
            if not used and len(data) < BLOCK_BYTES:
                if isinstance(self._parser, CsvCurves) and not self._is_growing:
                    self._parser.finish(data, self._read_to)
                return  # its last record is still being written, or was cut off
            self._read_to += used or len(data)

    def _has_skipped(self, descriptor: int) -> bool:
        return os.pread(descriptor, 1, self._read_to - 1) not in b"\r\n"

    def _pieces(self, size: int) -> Iterator[int]:
        """Yields where the pieces begin that are read of a large log, but for its last quarter."""
        budget = SAMPLED_BYTES[self._detail]
        first, unread = self._read_to, size - self._read_to
        if unread > budget:
            count = int(0.75 * budget / PIECE_BYTES)
            span = unread - budget / 4 - PIECE_BYTES
            yield from (first + int(span * at / (count - 1)) for at in range(count))
